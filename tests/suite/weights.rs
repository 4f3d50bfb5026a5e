//! mini in each layout and wrapping in which SAM 3's weights are found, and with each thing that can be wrong.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use lensing::{AnyModel, Compare, Device, Prompt, Sam3};
use lensing_tests::stages::Golden;
use lensing_tests::{assert_refused, data, mini_file, read_json, rows};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{cpu, scene};

/// Shapes and bf16 bytes by name.
type Tensors = BTreeMap<String, (Vec<usize>, Vec<u8>)>;

/// Numbers in bf16.
const ONE: [u8; 2] = [0x80, 0x3f];
const NAN: [u8; 2] = [0xc0, 0x7f];
const MINUS_INFINITY: [u8; 2] = [0x80, 0xff];
const NEARLY_LARGEST: [u8; 2] = [0x00, 0x7f];

/// A tensor of Meta's layout, and the Hub tensors that it stacks.
#[derive(serde::Deserialize)]
struct Upstream {
    name: String,
    shape: Vec<usize>,
    bytes: usize,
    hub: Vec<String>,
}

fn hub_tensors() -> Tensors {
    let file = fs::read(mini_file("model.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&file)
        .unwrap()
        .tensors()
        .into_iter();
    tensors
        .map(|(name, tensor)| (name, (tensor.shape().to_vec(), tensor.data().to_vec())))
        .collect()
}

/// Each tensor of Meta's layout with its bytes, in the order of their storages.
fn upstream_storages() -> Vec<(Upstream, Vec<u8>)> {
    let hub = hub_tensors();
    let fill = |tensor: Upstream| {
        let parts: Vec<u8> = tensor
            .hub
            .iter()
            .flat_map(|name| &hub[&format!("detector_model.{name}")].1)
            .copied()
            .collect();
        // What the Hub drops comes first: the position of the class token, or a whole buffer.
        let bytes = [vec![0; tensor.bytes - parts.len()], parts].concat();
        (tensor, bytes)
    };
    read_json::<Vec<Upstream>>(&data("sam3/mini/upstream.json"))
        .into_iter()
        .map(fill)
        .collect()
}

fn upstream_tensors() -> Tensors {
    let used = upstream_storages()
        .into_iter()
        .filter(|(tensor, _)| !tensor.hub.is_empty());
    used.map(|(tensor, bytes)| (tensor.name, (tensor.shape, bytes)))
        .collect()
}

fn filled(dims: &[usize], value: [u8; 2]) -> (Vec<usize>, Vec<u8>) {
    (dims.into(), value.repeat(dims.iter().product()))
}

fn renamed(tensors: Tensors, from: &str, to: &str) -> Tensors {
    tensors
        .into_iter()
        .map(|(name, tensor)| (name.replacen(from, to, 1), tensor))
        .collect()
}

/// A folder with mini's config and tokenizer.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["config.json", "tokenizer.json"] {
            fs::copy(mini_file(name), folder.file(name)).unwrap();
        }
        folder
    }

    fn with(tensors: &Tensors) -> Self {
        let folder = Self::new();
        folder.save("model.safetensors", tensors);
        folder
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, tensors: &Tensors) {
        let views = tensors.iter().map(|(name, (shape, bytes))| {
            (
                name,
                TensorView::new(Dtype::BF16, shape.clone(), bytes).unwrap(),
            )
        });
        safetensors::serialize_to_file(views, None, &self.file(name)).unwrap();
    }

    fn load(&self) -> lensing::Result<Sam3> {
        Sam3::load(self.0.path(), &cpu())
    }
}

fn assert_is_mini(model: &Path) {
    let mut model = Sam3::load(model, &cpu()).unwrap();
    for golden in ["stages", "example-stages"] {
        Golden::open(&data(&format!("sam3/mini/{golden}.safetensors")))
            .assert_reproduced_by(&mut model, &rows::CPU.mini);
    }
}

#[test]
fn a_folder_or_its_safetensors_file_loads() {
    assert_is_mini(&mini_file(""));
    assert_is_mini(&mini_file("model.safetensors"));
}

#[test]
fn shards_load() {
    let folder = Folder::new();
    let mut first = hub_tensors();
    let second = first.split_off("detector_model.text");
    let mut map = BTreeMap::new();
    for (file, tensors) in [
        ("1-of-2.safetensors", &first),
        ("2-of-2.safetensors", &second),
    ] {
        folder.save(file, tensors);
        map.extend(tensors.keys().map(|name| (name, file)));
    }
    fs::write(
        folder.file("model.safetensors.index.json"),
        json!({"weight_map": map}).to_string(),
    )
    .unwrap();
    assert_is_mini(folder.0.path());
    fs::remove_file(folder.file("2-of-2.safetensors")).unwrap();
    assert_refused(folder.load(), &["2-of-2.safetensors"]);
}

/// A folder with mini as Meta's `sam3.pt`.
fn upstream_pt() -> Folder {
    let folder = Folder::new();
    let mut zip = zip::ZipWriter::new(File::create(folder.file("sam3.pt")).unwrap());
    let pickle = (
        "data.pkl".to_owned(),
        fs::read(data("sam3/mini/upstream.pkl")).unwrap(),
    );
    let storages = upstream_storages()
        .into_iter()
        .enumerate()
        .map(|(key, (_, bytes))| (format!("data/{key}"), bytes));
    for (name, bytes) in storages.chain([pickle]) {
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        zip.start_file(format!("sam3/{name}"), stored).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap();
    folder
}

#[test]
fn an_upstream_pt_file_loads() {
    assert_is_mini(&upstream_pt().file("sam3.pt"));
}

#[test]
fn fingerprints_are_those_that_journals_hold() {
    let fingerprint = |folder: Folder| AnyModel::from(folder.load().unwrap()).fingerprint();
    let mut with_tracker = hub_tensors();
    with_tracker.insert(
        "tracker_model.no_object_pointer".into(),
        filled(&[1, 4], ONE),
    );
    assert_eq!(
        fingerprint(Folder::with(&with_tracker)),
        "0d7dda065f5aeeb27b98f8d45471100c"
    );
    assert_eq!(
        fingerprint(upstream_pt()),
        "f6eb548249ac5bfeb7d5981ac7471d78"
    );
}

#[test]
fn what_trainers_wrap_around_the_names_is_ignored() {
    for prefix in ["", "module.", "model.module.detector.", "_orig_mod."] {
        assert_is_mini(
            Folder::with(&renamed(upstream_tensors(), "detector.", prefix))
                .0
                .path(),
        );
    }
    assert_is_mini(
        Folder::with(&renamed(hub_tensors(), "detector_model.", ""))
            .0
            .path(),
    );

    let mut with_average = renamed(upstream_tensors(), "detector.", "ema.");
    for (_, bytes) in with_average.values_mut() {
        bytes.fill(0);
    }
    with_average.extend(renamed(upstream_tensors(), "detector.", "model."));
    assert_is_mini(Folder::with(&with_average).0.path());
}

#[test]
fn a_mismatch_of_hundreds_of_tensors_is_told_in_a_few_words() {
    let mut tensors = hub_tensors();
    tensors.retain(|name, _| !name.contains("geometry_encoder.layers"));
    for (name, tensor) in &mut tensors {
        if name.contains(".mlp.") {
            *tensor = filled(&[5, 7], ONE);
        }
    }
    let message = Folder::with(&tensors).load().unwrap_err().to_string();
    assert!(
        message.contains(" missing (") && message.contains("is [5, 7], not ["),
        "{message}"
    );
    assert!(message.len() < 300, "{message}");
}

#[test]
fn a_missing_or_misshapen_tensor_is_named_as_its_layout_names_it() {
    let cases = [
        (
            hub_tensors(),
            "detector_model.",
            "geometry_encoder.boxes_pool_project.weight",
        ),
        (
            upstream_tensors(),
            "detector.",
            "transformer.decoder.layers.2.ca_text.in_proj_weight",
        ),
        (
            upstream_tensors(),
            "detector.",
            "backbone.vision_backbone.convs.0.dconv_2x2_0.weight",
        ),
        (
            upstream_tensors(),
            "detector.",
            "transformer.decoder.bbox_embed.layers.2.weight",
        ),
    ];
    for (mut tensors, prefix, name) in cases {
        tensors.insert(format!("{prefix}{name}"), (vec![5, 7], vec![0; 70]));
        assert_refused(
            Folder::with(&tensors).load(),
            &[name, "[5, 7]", "config.json"],
        );
        tensors.remove(&format!("{prefix}{name}"));
        assert_refused(Folder::with(&tensors).load(), &["1 missing", name]);
    }
    assert_refused(
        Sam3::load(data("checkpoints/protocol-2.pt"), &cpu()),
        &["no SAM 3"],
    );
}

#[test]
fn two_copies_need_a_choice() {
    let mut tensors = renamed(hub_tensors(), "", "ema.");
    tensors.extend(renamed(hub_tensors(), "", "model_state_dict."));
    tensors
        .get_mut("ema.detector_model.text_projection.bias")
        .unwrap()
        .1
        .fill(0);
    let folder = Folder::with(&tensors);
    assert_refused(folder.load(), &["2 copies", "#ema", "#model_state_dict"]);
    assert_is_mini(&folder.file("model.safetensors#model_state_dict"));
}

#[test]
fn an_unknown_tensor_is_named_in_a_short_message() {
    let cases = [
        (
            hub_tensors(),
            "detector_model.vision_encoder.backbone.layers.#.attention.q_proj.lora_A",
            "PEFT",
        ),
        (
            upstream_tensors(),
            "detector.backbone.vision_backbone.trunk.blocks.#.attn.qkv.lora_A",
            "PEFT",
        ),
        (upstream_tensors(), "detector.depth_head.#.weight", "#-NAME"),
        (hub_tensors(), "refiner.#.weight", "#-NAME"),
    ];
    for (mut tensors, name, remedy) in cases {
        tensors.extend(
            (0..200).map(|layer| (name.replace('#', &layer.to_string()), filled(&[3], ONE))),
        );
        let outcome = Folder::with(&tensors).load();
        assert!(
            outcome
                .as_ref()
                .is_err_and(|error| error.to_string().len() < 500)
        );
        assert_refused(outcome, &["200 unused", &name.replace('#', "0"), remedy]);
    }
}

#[test]
fn an_adapter_gives_the_answer_of_the_merged_weights() {
    // The update is alpha / r = 1 in every place of a weight that was zero.
    let layer = "mask_decoder.mask_embedder.layers.0";
    let mut tensors = hub_tensors();
    let weight = format!("detector_model.{layer}.weight");
    let [base, merged] = [[0; 2], ONE].map(|value| {
        tensors.insert(weight.clone(), filled(&[64, 64], value));
        Folder::with(&tensors)
    });
    let adapter = Folder(tempfile::tempdir().unwrap());
    let config = json!({"peft_type": "LORA", "r": 2, "lora_alpha": 1, "base_model_name_or_path": base.0.path()});
    fs::write(adapter.file("adapter_config.json"), config.to_string()).unwrap();
    let factors = [("lora_A", [2, 64]), ("lora_B", [64, 2])].map(|(name, dims)| {
        (
            format!("base_model.model.{layer}.{name}.weight"),
            filled(&dims, ONE),
        )
    });
    adapter.save("adapter_model.safetensors", &factors.into());
    let [adapted, merged, base] = [adapter, merged, base].each_ref().map(|folder| {
        folder
            .load()
            .unwrap()
            .segment_with_stages(&scene(), "car")
            .unwrap()
            .stages()
            .to_vec()
    });
    assert!(adapted == merged && adapted != base);
}

#[test]
fn one_value_that_is_not_finite_is_refused_with_its_tensor() {
    let names = [
        "vision_encoder.backbone.layers.1.mlp.fc1.weight",
        "vision_encoder.backbone.layers.0.attention.k_proj.bias",
        "text_encoder.text_model.embeddings.token_embedding.weight",
        "geometry_encoder.boxes_pool_project.weight",
        "mask_decoder.instance_projection.weight",
    ];
    for (name, value) in names
        .into_iter()
        .zip([NAN, MINUS_INFINITY].into_iter().cycle())
    {
        let mut tensors = hub_tensors();
        *tensors
            .get_mut(&format!("detector_model.{name}"))
            .unwrap()
            .1
            .last_chunk_mut()
            .unwrap() = value;
        assert_refused(Folder::with(&tensors).load(), &[name, "NaN or infinity"]);
    }
}

#[test]
fn masks_that_overflow_are_an_error_and_a_comparison_shows_where() {
    let mut tensors = hub_tensors();
    tensors.insert(
        "detector_model.mask_decoder.instance_projection.weight".into(),
        filled(&[64, 64, 1, 1], NEARLY_LARGEST),
    );
    let folder = Folder::with(&tensors);
    assert_refused(
        folder.load().unwrap().segment(&scene(), "car"),
        &["mask_logits", "NaN or infinity"],
    );
    let run = |device: &Device| {
        Ok(Sam3::load(folder.0.path(), device)?
            .segment_with_stages(&scene(), "car")?
            .stages()
            .to_vec())
    };
    assert_eq!(
        Compare::on(&cpu())
            .model(run)
            .unwrap()
            .first_drift()
            .unwrap()
            .name,
        "mask_logits"
    );
}

#[test]
fn a_loaded_model_answers_as_loaded_or_says_that_its_file_has_changed() {
    let mut zeros = hub_tensors();
    for (_, bytes) in zeros.values_mut() {
        bytes.fill(0);
    }
    let other = Folder::with(&zeros);
    let with_box = Prompt::from("car").like([10.0, 10.0, 90.0, 90.0]);
    let folder = Folder::with(&hub_tensors());
    let mut model = folder.load().unwrap();
    let scores = |model: &mut Sam3| model.segment(&scene(), "car").unwrap().instances()[0].score();
    let before = scores(&mut model);
    for contents in [
        fs::read(other.file("model.safetensors")).unwrap(),
        Vec::new(),
    ] {
        fs::write(folder.file("model.safetensors"), contents).unwrap();
        assert_refused(
            model.segment(&scene(), with_box.clone()),
            &["model.safetensors", "has changed"],
        );
        assert_eq!(scores(&mut model), before);
    }
}

#[test]
fn without_a_config_or_a_tokenizer_the_real_models_is_used() {
    let folder = Folder::with(&hub_tensors());
    fs::remove_file(folder.file("tokenizer.json")).unwrap();
    assert_refused(folder.load(), &["49408 tokens", "tokenizer.json"]);
    fs::remove_file(folder.file("config.json")).unwrap();
    assert_refused(
        folder.load(),
        &["cls_embed.weight is [1, 64], not [1, 256]", "config.json"],
    );
}

#[test]
fn a_config_loads_as_the_image_model_alone_saves_it_and_as_windows_does() {
    let folder = Folder::with(&hub_tensors());
    let detector = &read_json::<Value>(&mini_file("config.json"))["detector_config"];
    fs::write(
        folder.file("config.json"),
        format!("\u{feff}{detector:#}").replace('\n', "\r\n"),
    )
    .unwrap();
    assert_is_mini(folder.0.path());
}

#[test]
fn a_config_that_does_not_fit_is_refused_by_name() {
    let folder = Folder::with(&hub_tensors());
    let cases = [
        ("/model_type", json!("vit"), "model_type"),
        (
            "/text_config/hidden_act",
            json!("quick_gelu"),
            "text_config.hidden_act",
        ),
        ("/text_config/num_attention_heads", json!(0), "0 heads"),
        (
            "/text_config/vocab_size",
            json!("593"),
            "text_config.vocab_size",
        ),
        (
            "/detr_decoder_config/num_layers",
            json!(2),
            "detr_decoder.layers.2.",
        ),
        (
            "/detr_decoder_config/num_layers",
            json!(1_000_000),
            "detr_decoder.layers.3.",
        ),
        (
            "/detr_decoder_config/num_attention_heads",
            json!(4),
            "box_rpb_embed_y",
        ),
        (
            "/vision_config/backbone_config/patch_size",
            json!(0),
            "patch_size",
        ),
        (
            "/vision_config/backbone_config/window_size",
            json!(7),
            "window_size",
        ),
        (
            "/vision_config/backbone_config/image_size",
            json!(1_120_000),
            "image_size",
        ),
        (
            "/vision_config/backbone_config/layer_scale_init_value",
            json!(0.1),
            "layer_scale_init_value",
        ),
    ];
    for (field, value, words) in cases {
        let mut config: Value = read_json(&mini_file("config.json"));
        *config["detector_config"].pointer_mut(field).unwrap() = value;
        fs::write(folder.file("config.json"), config.to_string()).unwrap();
        assert_refused(folder.load(), &[words]);
    }
    fs::write(folder.file("config.json"), "{").unwrap();
    assert_refused(folder.load(), &["config.json", "JSON"]);
}

#[test]
fn a_model_that_cannot_be_found_is_refused() {
    let folder = Folder::new();
    assert_refused(folder.load(), &["no weights"]);
    assert_refused(
        Sam3::load(folder.file("absent"), &cpu()),
        &["no model", "absent"],
    );
    for name in ["first.pt", "second.pt"] {
        fs::write(folder.file(name), "").unwrap();
    }
    assert_refused(folder.load(), &["2 weights files"]);
}
