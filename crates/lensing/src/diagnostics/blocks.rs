//! One block of each kind in SAM 3, timed on a device and by the emulator's clock.

use std::time::Duration;

use lensing_ops::Tensix;
use lensing_runtime::health::Finding;

use super::selftest::{Session, Stopped, beside};
use crate::{AnyModel, Device, Precision, ProfiledOp, Profiler, Result};

/// What each block is, and a part of its layers' path.
pub(super) const OF_SAM3: [(&str, &str); 7] = [
    ("a ViT block with windows", "backbone.layers.6"),
    ("a ViT block with global attention", "backbone.layers.7"),
    ("a level of the neck", "fpn_layers.1"),
    ("a text layer", "text_model.encoder.layers.1"),
    ("a fusion layer", "detr_encoder.layers.1"),
    ("a decoder layer", "detr_decoder.layers.1"),
    ("the pixel decoder", "pixel_decoder"),
];

pub(super) fn time_all(
    session: &mut Session,
    model: &str,
    blocks: &[(&str, &str)],
) -> std::result::Result<(), Stopped> {
    const SUBJECT: &str = "time";
    for (precision, name) in [(Precision::Exact, "exact"), (Precision::Fast, "fast")] {
        let ops = match profile(&session.device, precision, model, blocks) {
            Ok(ops) => ops,
            Err(error) => return session.note(Finding::bad(SUBJECT, error)),
        };
        for (what, part) in blocks {
            let own = ops
                .iter()
                .filter(|op| format!(".{}.", op.layer).contains(&format!(".{part}.")));
            let microseconds = |time: Duration| time.as_secs_f64() * 1e6;
            let measured = microseconds(own.clone().filter_map(|op| op.measured).sum());
            let predicted = microseconds(own.map(|op| op.predicted).sum());
            session.note(beside(
                SUBJECT,
                &format!("{what}, in {name}"),
                measured,
                predicted,
                "µs",
            ))?;
        }
    }
    Ok(())
}

/// No time depends on a weight's value, so none is made or uploaded.
fn profile(
    card: &lensing_runtime::Device,
    precision: Precision,
    model: &str,
    blocks: &[(&str, &str)],
) -> Result<Vec<ProfiledOp>> {
    let mut profiler = Profiler::measuring(card.clone(), Tensix::timing_only, precision, None)?;
    profiler.only(blocks.iter().map(|&(_, part)| part));
    let mut ops = Vec::new();
    for workload in AnyModel::load(model, &Device::open("cpu", precision)?)?.workloads()? {
        ops.extend(profiler.profile_workload(&workload)?.ops);
    }
    Ok(ops)
}

#[cfg(test)]
mod tests {
    use lensing_graph::ir::Nodes;
    use lensing_runtime::health::Verdict;

    use super::super::selftest::tests::{findings, small};
    use super::*;

    #[test]
    fn every_block_is_in_the_model() {
        let model = AnyModel::load("synthetic", &Device::open("cpu", Precision::Exact).unwrap());
        let workloads = model.unwrap().workloads().unwrap();
        for (_, part) in OF_SAM3 {
            let mut nodes = workloads.iter().flat_map(|workload| workload.graph.nodes());
            assert!(
                nodes.any(|node| format!(".{}.", node.scope).contains(&format!(".{part}."))),
                "{part}"
            );
        }
    }

    #[test]
    fn the_emulator_takes_the_time_that_is_predicted_for_it() {
        let findings = findings(small(), |session| time_all(session, "mini", &OF_SAM3[2..5]));
        assert_eq!(findings.len(), 6);
        assert!(
            findings.iter().all(|it| it.verdict == Verdict::Good),
            "{findings:#?}"
        );
    }
}
