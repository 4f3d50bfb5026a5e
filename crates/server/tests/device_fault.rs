//! A server whose device, an emulated card that holds both models, fails. `tests/server` has the tests that need no help from inside.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lensing::{AnyModel, Device, Precision};
use lensing_emulator::inject::tampered;
use lensing_server::{Models, ServerSettings};
use serde_json::Value;

const SCENE: &[u8] = include_bytes!("../page/sample.png");

/// The status, `Retry-After` and the JSON of an answer.
fn read(sent: Result<ureq::Response, ureq::Error>) -> (u16, Option<String>, Value) {
    let response = sent
        .or_else(|error| error.into_response().ok_or("no answer came"))
        .unwrap();
    let status = response.status();
    let retry = response.header("Retry-After").map(String::from);
    (
        status,
        retry,
        serde_json::from_reader(response.into_reader()).unwrap(),
    )
}

fn models(device: &Device) -> lensing::Result<Models> {
    let tiny = AnyModel::load(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/locate/tiny"),
        device,
    )?;
    Models::new(vec![
        ("mini".into(), AnyModel::load("mini", device)?),
        ("tiny".into(), tiny),
    ])
}

#[test]
fn a_fault_fails_its_request_shows_in_health_and_passes_when_the_device_opens_again() {
    let unplugged = Arc::new(AtomicBool::new(false));
    let seen_by_driver = unplugged.clone();
    let seen_by_opener = unplugged.clone();
    let driver = tampered(lensing_emulator::open(), move |_| {
        if seen_by_driver.load(Ordering::Relaxed) {
            Err(io::Error::other("unplugged"))
        } else {
            Ok(())
        }
    });
    let device = Device::on(
        lensing_runtime::Device::open(driver).unwrap(),
        Precision::Exact,
    );
    let first = models(&device).unwrap();
    let reopen = Arc::new(move |name: &str| {
        let name = if seen_by_opener.load(Ordering::Relaxed) {
            "absent"
        } else {
            name
        };
        models(&Device::open(name, Precision::Exact)?)
    });

    let listener = lensing_server::bind("127.0.0.1", Some(0)).unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let client_timeout = Duration::from_secs(60);
    let settings = ServerSettings {
        allowed_hosts: Vec::new(),
        token: None,
        queue: 4,
        client_timeout,
        sessions: 1,
        session_timeout: Duration::from_secs(3600),
    };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serve =
        move || lensing_server::serve(listener, vec![first], reopen, settings, || Ok(stopped));
    let server = std::thread::spawn(serve);

    let client = ureq::AgentBuilder::new().try_proxy_from_env(false).build();
    let predict = || {
        read(
            client
                .post(&format!("{address}/predict_raw?prompts=car"))
                .send_bytes(SCENE),
        )
    };
    let health_once = |holds: fn(&Value) -> bool| {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            match read(client.get(&format!("{address}/health")).call()) {
                (status, _, health) if holds(&health) => return (status, health),
                (.., health) => assert!(Instant::now() < deadline, "{health}"),
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    assert_eq!(health_once(|_| true).0, 200);
    let track = |query: &str| {
        read(
            client
                .post(&format!("{address}/track_raw?{query}"))
                .send_bytes(SCENE),
        )
    };
    let session = track("prompts=kite").2["session"].take();

    unplugged.store(true, Ordering::Relaxed);
    let (status, retry, error) = predict();
    assert_eq!((status, retry.as_deref()), (503, Some("1")));
    assert!(
        error["detail"].as_str().unwrap().contains("unplugged"),
        "{error}"
    );
    let (status, health) = health_once(|health| {
        health["devices"][0]["last_fault"]
            .to_string()
            .contains("absent")
    });
    assert_eq!(
        (status, &health["status"], predict().0),
        (503, &"unavailable".into(), 503)
    );

    unplugged.store(false, Ordering::Relaxed);
    assert_eq!(
        health_once(|health| health["status"] == "ok").1["devices"][0]["faults"],
        1
    );
    // The session's memories were lost with the device.
    let (status, _, error) = track(&format!("session={}", session.as_str().unwrap()));
    assert_eq!((status, &error["field"]), (404, &"session".into()));
    let segmented = predict().2;
    assert_eq!(segmented["results"][0]["num_instances"], 3);

    // The emulated card that was opened anew holds both models.
    let image = include_bytes!("../../../tests/data/locate/cases/a.png");
    let point = || {
        read(
            client
                .post(&format!(
                    "{address}/locate_raw?task=point&query=tree&temperature=0"
                ))
                .send_bytes(image),
        )
    };
    let (status, _, located) = point();
    assert_eq!(
        (status, &located["device"]),
        (200, &"emulator".into()),
        "{located}"
    );
    assert_eq!(
        located["answer"],
        "<ref>tree</ref><box><515><382></box><box><676><453></box><|im_end|>"
    );
    // Neither has touched the features that the other keeps there.
    assert_eq!(predict().2["results"], segmented["results"]);
    assert_eq!(point().2["output_ids"], located["output_ids"]);
    drop(stop);
    server.join().unwrap().unwrap();
}
