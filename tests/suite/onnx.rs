//! Imported models: their answers, the graphs that are made of them, and bad input.

use std::fs;

use lensing::graph::ir::{Nodes, Op};
use lensing::graph::{Accuracy, Checkpoint, Stages};
use lensing::onnx::{Array, Compiled, Kind, Onnx};
use lensing::{Compare, Device, Precision};
use lensing_tests::{assert_refused, data, relative_error};

use crate::cpu;

const EXPORTS: [&str; 2] = ["traced", "dynamo"];

fn model(name: &str) -> Onnx {
    Onnx::open(data(&format!("onnx/{name}.onnx"))).unwrap()
}

fn pixels() -> Array {
    Array::from_npy(&fs::read(data("onnx/pixels.npy")).unwrap()).unwrap()
}

fn shapes() -> [Vec<usize>; 1] {
    [pixels().dims().to_vec()]
}

#[test]
fn both_exporters_models_agree_with_pytorch_on_every_device() {
    let wanted = Checkpoint::open(data("onnx/outputs.safetensors")).unwrap();
    for (device, precision, limit) in [
        ("cpu", Precision::Exact, 1e-5),
        ("emulator", Precision::Exact, 0.02),
        ("emulator", Precision::Fast, 0.06),
    ] {
        let device = Device::open(device, precision).unwrap();
        for name in EXPORTS {
            let outputs = Compiled::new(model(name), &device)
                .run(&[pixels()])
                .unwrap();
            let kinds: Vec<Kind> = outputs.iter().map(|(_, got)| got.kind()).collect();
            assert_eq!(kinds, [Kind::Float, Kind::Float, Kind::Int]);
            for (output, got) in outputs {
                let wanted = wanted.get(&output).unwrap();
                assert_eq!(got.dims(), wanted.dims());
                let error = relative_error(got.to_floats(), wanted.values());
                let limit = if got.kind() == Kind::Int { 0.0 } else { limit };
                assert!(error <= limit, "{output} of {name} on {device:?}: {error}");
            }
        }
    }
}

#[test]
fn the_graph_has_whole_layers_under_their_modules_names_and_moves_no_single_elements() {
    for name in EXPORTS {
        let program = model(name).import(&shapes(), Stages::Skip).unwrap();
        let nodes = program.graph().nodes();
        let scopes = |op: &str| {
            let found = nodes.iter().filter(|node| node.op.name() == op);
            found.map(|node| &*node.scope).collect::<Vec<_>>()
        };
        assert_eq!(scopes("attention"), ["windows", "rotary"], "{name}");
        assert_eq!(scopes("row_norm"), ["windows.norm", "rotary"], "{name}");
        assert_eq!(scopes("rope"), ["rotary"; 2], "{name}");
        assert_eq!(scopes("silu"), ["rotary"], "{name}");
        assert_eq!(scopes("gelu_tanh").len(), 1, "{name}");
        assert!(scopes("gather_elements").is_empty(), "{name}");
        let is_batch_norm = |op: &str| scopes(op).iter().any(|scope| scope.starts_with("stem"));
        assert!(
            !is_batch_norm("multiply") && !is_batch_norm("add"),
            "{name}"
        );
    }
}

#[test]
fn boxes_keep_fp32_and_a_user_can_choose_for_any_module() {
    let accuracy = |model: Onnx, scope: &str| {
        let program = model.import(&shapes(), Stages::Skip).unwrap();
        let mut nodes = program.graph().nodes().iter();
        let layer =
            nodes.find(|node| &*node.scope == scope && matches!(node.op, Op::MatMul { .. }));
        layer.unwrap().accuracy
    };
    assert_eq!(accuracy(model("dynamo"), "box"), Accuracy::Fp32);
    assert_eq!(accuracy(model("dynamo"), "rotary.up"), Accuracy::Device);
    let chosen = model("dynamo")
        .with_accuracy("rotary.up", Accuracy::Fp32)
        .with_accuracy("rotary", Accuracy::Exact);
    assert_eq!(accuracy(chosen.clone(), "rotary.up"), Accuracy::Fp32);
    assert_eq!(accuracy(chosen, "rotary.q"), Accuracy::Exact);
    let misspelt = model("dynamo").with_accuracy("rota", Accuracy::Exact);
    assert_refused(
        misspelt.import(&shapes(), Stages::Skip).map(drop),
        &["\"rota\""],
    );
}

#[test]
fn a_free_batch_is_taken_from_each_run() {
    let mut net = Compiled::new(model("traced"), &cpu());
    let both = net.run(&[pixels()]).unwrap()[1].1.to_floats();
    let second =
        Array::floats(&[1, 3, 32, 32], pixels().to_floats().split_off(3 * 32 * 32)).unwrap();
    let alone = net.run(std::slice::from_ref(&second)).unwrap()[1]
        .1
        .to_floats();
    assert!(relative_error(alone, both[4..].to_vec()) < 1e-5);

    let mut fixed = Compiled::new(model("dynamo"), &cpu());
    assert_refused(
        fixed.run(&[second]),
        &["pixels", "[2, 3, 32, 32]", "[1, 3, 32, 32]"],
    );
    assert_refused(fixed.run(&[]), &["0 inputs", "pixels"]);
    let whole = Array::ints(&shapes()[0], pixels().to_ints()).unwrap();
    assert_refused(fixed.run(&[whole]), &["pixels", "integers"]);
}

#[test]
fn a_comparison_has_a_stage_for_each_module_in_order() {
    let device = Device::open("emulator", Precision::Exact).unwrap();
    let comparison = Compare::on(&device)
        .onnx(&model("dynamo"), &[pixels()])
        .unwrap();
    comparison.assert_close();
    let place = |name: &str| {
        comparison
            .differences
            .iter()
            .position(|row| row.name == name)
            .unwrap()
    };
    assert!(
        [
            "stem.3",
            "windows.norm",
            "windows",
            "rotary.up",
            "rotary",
            "features"
        ]
        .map(place)
        .is_sorted()
    );
}

#[test]
fn all_that_is_not_supported_is_listed_at_once() {
    assert_refused(
        model("refused")
            .import(&[vec![2, 3]], Stages::Skip)
            .map(drop),
        &[
            "Atan in blocks.0",
            "com.example.Warp in head",
            "NonZero in picker (the shape of its result depends on the values",
        ],
    );
}

#[test]
fn external_data_stays_in_the_models_folder() {
    const DATA: &str = "dynamo.onnx.data";
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("model");
    fs::create_dir(&folder).unwrap();
    let open = |location: &str| {
        let mut bytes = fs::read(data("onnx/dynamo.onnx")).unwrap();
        for at in 0..bytes.len() {
            if bytes[at..].starts_with(DATA.as_bytes()) {
                bytes[at..][..DATA.len()].copy_from_slice(location.as_bytes());
            }
        }
        fs::write(folder.join("model.onnx"), bytes).unwrap();
        Onnx::open(folder.join("model.onnx"))
    };
    let weights = fs::read(data("onnx").join(DATA)).unwrap();
    let outside = home.path().join("weights.bytes");
    fs::write(&outside, &weights).unwrap();
    assert_refused(open("../weights.bytes"), &["outside the model's folder"]);
    assert_refused(open("/a/weights.bytes"), &["outside the model's folder"]);
    assert_refused(open(DATA), &[DATA, "beside the model"]);
    std::os::unix::fs::symlink(&outside, folder.join("linked-elsewhere")).unwrap();
    assert_refused(open("linked-elsewhere"), &["outside the model's folder"]);
    fs::write(folder.join(DATA), &weights[..weights.len() - 1]).unwrap();
    assert_refused(open(DATA), &["cut short"]);
    fs::write(folder.join(DATA), &weights).unwrap();
    assert_eq!(open(DATA).unwrap().external_files().len(), 1);
}

#[test]
fn npy_files_are_read_in_either_order_of_axes_and_of_bytes() {
    let read = |header: &str, data: &[u8]| {
        let start = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..]].concat();
        Array::from_npy(&[&start, header.as_bytes(), data].concat())
    };
    let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
    let data = [1i16, 4, 2, 5, 3, -6].map(i16::to_be_bytes).concat();
    let array = read(header, &data).unwrap();
    assert_eq!(
        (array.dims(), array.to_ints()),
        (&[2, 3][..], vec![1, 2, 3, 4, 5, -6])
    );
    assert_refused(read(header, &data[..11]), &["11 bytes", "12"]);
    assert_refused(read(&header.replace(">i2", "|O"), &data), &["|O"]);
    assert_refused(Array::from_npy(b"1, 2, 3"), &["no .npy file"]);
}
