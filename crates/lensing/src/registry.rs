//! From what a user calls a model to its loader.

use std::path::Path;

use lensing_model::{BuiltIn, Family, Model, Source, TaskKind};
use lensing_weights::{CONFIG, Checkpoint, Conventions, ModelFiles};

use crate::{Device, Error, Pretrained, Result, sam3};

/// Every kind of model. A new one is its crate and a line here.
const FAMILIES: &[Family] = &[
    sam3::FAMILY,
    lensing_model_sam2::FAMILY,
    lensing_model_vit::ENCODERS,
    lensing_model_vit::DETECTORS,
    lensing_model_locate::FAMILY,
];

/// What is particular about these models' files.
pub(crate) static CONVENTIONS: Conventions = Conventions {
    repositories: &[sam3::REPOSITORY],
    weights_files: &[sam3::WEIGHTS_FILE],
    rename: lensing_model_vit::with_saved_names,
};

/// The model that `task` is done with unless another is named.
pub const fn default_model(task: TaskKind) -> &'static str {
    match task {
        TaskKind::Segment => sam3::REPOSITORY.id,
        TaskKind::Click | TaskKind::Track => "facebook/sam2.1-hiera-tiny",
        TaskKind::Detect => "google/owlvit-base-patch32",
        TaskKind::Locate => lensing_model_locate::DEFAULT_MODEL,
        TaskKind::Classify => "google/vit-base-patch16-224",
        TaskKind::Embed => "facebook/dinov2-small",
    }
}

/// The stored tensors of any model, ported or not. One with generated weights has none.
pub fn stored_tensors(model: impl AsRef<Path>) -> Result<Checkpoint> {
    match built_in(model.as_ref()) {
        Some((_, built_in)) => (built_in.checkpoint)(),
        None => Pretrained::open(model)?.checkpoint(),
    }
}

/// Loads `model`, unless its family offers none of the `wanted` tasks. With none wanted, any will do.
pub(crate) fn load(model: &Path, wanted: &[TaskKind], device: &Device) -> Result<Box<dyn Model>> {
    if let Some((family, built_in)) = built_in(model) {
        choose_task(model, family, None, wanted)?;
        return (built_in.load)(device.backend());
    }
    let files = ModelFiles::open(model, &CONVENTIONS)?;
    let (family, model_type) = identify(&files, wanted)?;
    let task = choose_task(model, family, model_type.as_deref(), wanted)?;
    (family.load)(Source {
        files: &files,
        backend: device.backend(),
        task,
    })
}

fn built_in(model: &Path) -> Option<(&'static Family, &'static BuiltIn)> {
    let mut all = FAMILIES.iter().flat_map(|family| {
        family
            .built_in
            .iter()
            .map(move |built_in| (family, built_in))
    });
    all.find(|(_, built_in)| model == Path::new(built_in.name))
}

/// The family of `files`, and the `model_type` that shows it.
fn identify(files: &ModelFiles, wanted: &[TaskKind]) -> Result<(&'static Family, Option<String>)> {
    const SAM3: (&Family, Option<String>) = (&sam3::FAMILY, None);
    // Meta's own checkpoint comes without a config. SAM 3's loader reports what else is wrong.
    let may_be_sam3 = wanted.is_empty() || wanted.iter().any(|task| SAM3.0.tasks.contains(task));
    if may_be_sam3 && files.optional(CONFIG)?.is_none() {
        return Ok(SAM3);
    }
    let typed = files
        .config()
        .and_then(|config| Ok((config.get::<String>("model_type")?, config)));
    let (model_type, config) = match typed {
        Ok(typed) => typed,
        Err(_) if may_be_sam3 => return Ok(SAM3),
        Err(error) => return Err(error.into()),
    };
    let Some(family) = FAMILIES
        .iter()
        .find(|family| family.model_types.contains(&model_type.as_str()))
    else {
        let reason = "lensing has no such model; docs/porting.md shows how to add one";
        return Err(config.refuse("model_type", reason).into());
    };
    Ok((family, Some(model_type)))
}

/// The first of the `wanted` tasks that `family` offers.
fn choose_task(
    model: &Path,
    family: &Family,
    model_type: Option<&str>,
    wanted: &[TaskKind],
) -> Result<Option<TaskKind>> {
    let task = wanted
        .iter()
        .copied()
        .find(|task| family.tasks.contains(task));
    let (None, Some(&missing)) = (task, wanted.first()) else {
        return Ok(task);
    };

    let verbs = |tasks: &[TaskKind]| {
        tasks
            .iter()
            .map(|task| task.verb())
            .collect::<Vec<_>>()
            .join(" or ")
    };
    let evidence = model_type
        .map(|name| format!(" (its model_type is {name:?})"))
        .unwrap_or_default();
    let able = FAMILIES
        .iter()
        .filter(|family| family.tasks.contains(&missing));
    let types: Vec<_> = able
        .flat_map(|family| family.model_types)
        .copied()
        .collect();
    let finds_boxes = family.tasks.iter().any(|task| task.finds_boxes());
    let other_way = match missing {
        TaskKind::Segment if finds_boxes => "add --masks, or ",
        TaskKind::Segment if family.tasks.contains(&TaskKind::Click) => {
            "give it clicks or a box, or "
        }
        _ => "",
    };
    Err(Error::model(format!(
        "{model:?} cannot {}: {}{evidence} can only {}; {other_way}choose a model of the type {}, such as {}",
        verbs(wanted),
        family.name,
        verbs(family.tasks),
        types.join(" or "),
        default_model(missing)
    )))
}
