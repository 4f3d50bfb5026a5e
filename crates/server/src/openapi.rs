//! Holds `openapi.json` to the routes, and to the fields that they read. `tests/server` holds it to their answers.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fields::Fields;
use crate::routes::{self, ApiRoute, OPENAPI};
use crate::tasks::{TaskRequest, click, detect, locate, predict, route, track, whole_image};
use crate::{receive, values};

fn document() -> Value {
    serde_json::from_str(OPENAPI).unwrap()
}

/// `node`, or what its `$ref` points to.
fn resolve<'a>(document: &'a Value, node: &'a Value) -> &'a Value {
    match node["$ref"].as_str() {
        Some(reference) => document.pointer(&reference[1..]).expect(reference),
        None => node,
    }
}

#[test]
fn it_has_every_route_and_says_which_need_no_token() {
    let mut guarded = BTreeSet::new();
    let mut unguarded = BTreeSet::new();
    for (path, methods) in document()["paths"].as_object().unwrap() {
        for operation in methods.as_object().unwrap().values() {
            if operation["security"] == Value::Array(Vec::new()) {
                unguarded.insert(path.clone());
            } else {
                guarded.insert(path.clone());
            }
        }
    }
    let paths = |routes: Vec<ApiRoute>| routes.into_iter().map(|(path, _)| path).collect();
    assert_eq!(guarded, paths(routes::guarded()));
    assert_eq!(unguarded, paths(routes::unguarded()));
}

/// Compares the document with the fields that `E` asks for as it reads the valid `query`. Returns its two paths.
fn check_fields<E: TaskRequest>(query: &str) -> [String; 2] {
    let mut fields = Fields::new(values::from_query(query, E::REPEATED, E::DOCUMENTS).unwrap());
    receive::read::<E>(&mut fields).unwrap();
    let mut known = BTreeSet::from_iter(fields.known);
    let document = document();
    let path = route(E::TASK);
    let raw_path = format!("{path}_raw");

    let mut in_query = BTreeSet::new();
    for parameter in document["paths"][&raw_path]["post"]["parameters"]
        .as_array()
        .unwrap()
    {
        let parameter = resolve(&document, parameter);
        let name = parameter["name"].as_str().unwrap();
        if parameter["in"] == "query" {
            in_query.insert(name);
            let is_json = parameter.get("content").is_some();
            let is_list = resolve(&document, &parameter["schema"])["type"] == "array";
            assert_eq!(is_json, E::DOCUMENTS.contains(&name), "{raw_path}: {name}");
            assert_eq!(is_list, E::REPEATED.contains(&name), "{raw_path}: {name}");
        }
    }
    assert_eq!(in_query, known, "{raw_path}");

    let body = &document["paths"][path]["post"]["requestBody"]["content"]["application/json"];
    let properties = resolve(&document, &body["schema"])["properties"]
        .as_object()
        .unwrap();
    let in_body: BTreeSet<_> = properties.keys().map(String::as_str).collect();
    known.insert("image");
    assert_eq!(in_body, known, "{path}");
    [path.into(), raw_path]
}

#[test]
fn it_has_the_fields_of_every_task() {
    let checked = [
        check_fields::<predict::PredictRequest>("prompts=car"),
        check_fields::<click::ClickRequest>(""),
        check_fields::<track::TrackRequest>("prompts=car"),
        check_fields::<detect::DetectRequest>("prompts=car"),
        check_fields::<locate::LocateRequest>("queries=car"),
        check_fields::<whole_image::ClassifyRequest>(""),
        check_fields::<whole_image::EmbedRequest>(""),
    ];
    let all: Vec<_> = crate::tasks::routes()
        .into_iter()
        .map(|(path, _)| path)
        .collect();
    assert_eq!(checked.concat(), all);
}
