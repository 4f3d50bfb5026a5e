//! Models on each kind of card.

use lensing::{Device, Precision, Sam3};
use lensing_chip::grid::CoreGrid;
use lensing_runtime::{ChipLayout, Driver};
use lensing_tests::answers::assert_agrees;
use lensing_tests::data;
use lensing_tests::rows::EXACT;
use lensing_tests::stages::Golden;

fn assert_mini_agrees(device: &Device) {
    let mut model = Sam3::load("mini", device).unwrap();
    Golden::open(&data("sam3/mini/stages.safetensors"))
        .assert_reproduced_by(&mut model, &EXACT.mini);
}

pub fn on(driver: Box<dyn Driver>) -> lensing_runtime::Result<Device> {
    Ok(Device::on(
        lensing_runtime::Device::open(driver)?,
        Precision::Exact,
    ))
}

#[test]
fn mini_has_the_stages_of_upstream_with_140_cores_and_with_seven_banks() {
    for name in ["emulator:p150-140", "emulator:p100"] {
        assert_mini_agrees(&Device::open(name, Precision::Exact).unwrap());
    }
}

#[test]
#[ignore = "takes minutes"]
fn mini_agrees_with_upstream_on_every_layout() {
    let narrow = lensing_emulator::open_as(
        "emulator",
        ChipLayout {
            grid: CoreGrid { cols: 11, rows: 10 },
            banks: 7,
        },
    );
    let boards = ["emulator:p150", "emulator:p150-140", "emulator:p100"]
        .map(|name| Device::open(name, Precision::Exact));
    for device in boards
        .into_iter()
        .map(Result::unwrap)
        .chain([on(narrow).unwrap()])
    {
        assert_mini_agrees(&device);
        assert_agrees(
            &mut Sam3::load("mini", &device).unwrap(),
            EXACT.quick_scenes,
            &EXACT.agreement,
        );
    }
}
