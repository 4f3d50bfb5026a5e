//! `lensing doctor`.

use lensing_runtime::card::{self, Host};
use lensing_runtime::health::{self, Finding};
use lensing_runtime::{Device, Driver};

use crate::Result;
use crate::device::{open_blackhole, unusable};

/// Checks the device with this name, or every card for `card`. Gives each one's name and findings.
pub fn doctor(device: &str) -> Result<Vec<(String, Vec<Finding>)>> {
    if let Some(number) = card::parse_name(&device.to_lowercase()) {
        return Host::default().survey(number, examine).map_err(unusable);
    }
    let driver = open_blackhole(device)?;
    Ok(vec![(driver.name().to_owned(), examine(driver))])
}

/// The doctor's findings for a device that is open. They end with the first bad one.
pub fn examine(driver: Box<dyn Driver>) -> Vec<Finding> {
    health::examine_further(driver, |device| Some(vet(device)))
}

/// Tries the kernels that have load macros, as happens before a card's first graph.
pub(super) fn vet(device: &Device) -> Finding {
    const SUBJECT: &str = "macros";
    match lensing_ops::vet(device) {
        Err(error) => Finding::bad("kernels", error),
        Ok(_) if !device.capabilities().load_macro => Finding::good(
            SUBJECT,
            "it has no load macros, and their plain twins agree with the CPU",
        ),
        Ok(defects) if defects.is_empty() => Finding::good(
            SUBJECT,
            "load macros give the bits of their plain twins, which agree with the CPU",
        ),
        Ok(defects) => Finding::doubtful(
            SUBJECT,
            format!(
                "load macros {}; so lensing uses their twins, which are right but slower. Report this with \
                 `lensing selftest`",
                defects.join(", and ")
            ),
        ),
    }
}
