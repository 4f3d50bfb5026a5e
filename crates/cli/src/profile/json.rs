//! A profile as JSON: the report, and the trace in the Trace Event Format, which Perfetto reads.

use std::time::Duration;

use lensing::{Profile, ProfiledOp, Times};
use serde_json::{Map, Value, json};

use super::{Run, Totals, milliseconds};

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn op_report(capture: &Profile, op: &ProfiledOp) -> Value {
    let activity = &op.activity;
    json!({
        "capture": capture.name,
        "layer": op.layer,
        "kernel": op.kernel,
        "detail": op.detail,
        "shape": [op.shape.rows, op.shape.cols],
        "predicted_ms": milliseconds(op.predicted),
        "measured_ms": op.measured.map(milliseconds),
        "roofline_ms": milliseconds(op.roofline),
        "roofline_share": op.roofline_share(),
        "bound": op.bound,
        "waited_for": activity.waited_for,
        "busy": {
            "matrix": activity.matrix,
            "vector": activity.vector,
            "unpack": activity.unpack,
            "pack": activity.pack,
            "noc": activity.noc,
            "dram": activity.dram,
            "barrier": activity.barrier,
        },
    })
}

fn capture_report((profile, runs): (&Profile, &u32)) -> Value {
    let times = |times: Times| {
        let [upload, replay, download] =
            [times.upload, times.replay, times.download].map(milliseconds);
        json!({"upload_ms": upload, "replay_ms": replay, "download_ms": download})
    };
    json!({
        "name": profile.name,
        "runs": runs,
        "predicted": times(profile.predicted),
        "measured": profile.measured.map(times),
        "linears_share_of_peak": profile.linears_share_of_peak(),
        "linears_share_of_hifi2_peak": profile.linears_share_of_hifi2_peak(),
    })
}

pub fn report(run: &Run) -> Value {
    let headline = |totals: Totals| {
        if run.tracks {
            return json!({"frame_ms": milliseconds(totals.image)});
        }
        if run.decodes {
            let [image, prefill, pass] =
                [totals.image, totals.image + totals.prompt, totals.pass].map(milliseconds);
            return json!({"image_ms": image, "prefill_ms": prefill, "pass_ms": pass});
        }
        json!({
            "text_ms": milliseconds(totals.text),
            "image_ms": milliseconds(totals.image),
            "prompt_ms": milliseconds(totals.prompt),
            "total_ms": milliseconds(totals.image + totals.prompt),
            "images_per_second": run.images_per_second(&totals),
        })
    };
    let (predicted, measured) = run.totals();
    let profiles = run.profiles.iter();
    let mut report = headline(predicted);
    report["predicted"] = true.into();
    report["measured"] = measured.map(headline).into();
    report["device"] = run.device.as_str().into();
    report["clock_mhz"] = run.clock_mhz.into();
    let buffers = profiles
        .clone()
        .map(|profile| (profile.name.clone(), profile.hash.as_str().into()));
    report["buffers"] = buffers.collect::<Map<_, _>>().into();
    report["captures"] = profiles
        .clone()
        .zip(&run.repeats)
        .map(capture_report)
        .collect();
    report["ops"] = profiles
        .flat_map(|profile| profile.ops.iter().map(|op| op_report(profile, op)))
        .collect();
    report
}

/// One clock's events. The captures follow each other, and each encloses its transfers and its ops.
fn track(
    run: &Run,
    (id, title): (u32, String),
    times: fn(&Profile) -> Option<Times>,
    time: fn(&ProfiledOp) -> Option<Duration>,
) -> Option<Vec<Value>> {
    let mut events =
        vec![json!({"ph": "M", "pid": id, "name": "process_name", "args": {"name": title}})];
    let mut add = |name: &str, start: Duration, length: Duration, details: Value| {
        let (start, length) = (microseconds(start), microseconds(length));
        events
            .push(json!({"ph": "X", "pid": id, "tid": id, "name": name, "ts": start, "dur": length, "args": details}));
    };
    let mut start = Duration::ZERO;
    for profile in &run.profiles {
        let times = times(profile)?;
        add(
            &profile.name,
            start,
            times.total(),
            json!({"buffer": profile.hash}),
        );
        add("upload", start, times.upload, json!({}));
        let mut now = start + times.upload;
        for op in &profile.ops {
            add(
                &format!("{} {}", op.kernel, op.layer),
                now,
                time(op)?,
                op_report(profile, op),
            );
            now += time(op)?;
        }
        start += times.total();
        add(
            "download",
            start - times.download,
            times.download,
            json!({}),
        );
    }
    Some(events)
}

pub fn trace(run: &Run) -> Value {
    let predicted = track(
        run,
        (1, format!("predicted at {} MHz", run.clock_mhz)),
        |profile| Some(profile.predicted),
        |op| Some(op.predicted),
    );
    let measured = track(
        run,
        (2, format!("measured on {}", run.device)),
        |profile| profile.measured,
        |op| op.measured,
    );
    json!({"traceEvents": predicted.into_iter().chain(measured).flatten().collect::<Vec<_>>()})
}
