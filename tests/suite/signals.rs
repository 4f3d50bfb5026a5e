//! A process that is told to end lets its card finish first. Each test runs this very program as that process.

use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use lensing_chip::abi::mailbox::HOST_COMPLETION;
use lensing_chip::grid::{CoreGrid, NocNode};
use lensing_emulator::chip::Options;
use lensing_emulator::inject::{Event, Installed, tampered};
use lensing_runtime::{CommandBuffer, Device, probes};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

const ENDING: &str = "LENSING_TEST_ENDING";
const FINISHED: &str = "the card has finished job ";
const LONG: Duration = Duration::from_secs(60);

fn send(signal: i32) {
    let line = format!("kill -{signal} {}", process::id());
    assert!(
        Command::new("sh")
            .args(["-c", &line])
            .status()
            .unwrap()
            .success()
    );
}

/// Replays twice, and meets `ending` in the first replay.
fn replay_until(ending: String) -> ! {
    let grid = CoreGrid { cols: 1, rows: 10 };
    let card = Installed::new(Options {
        grid,
        threads: 1,
        ..Options::default()
    });
    let mut ending = Some(ending);
    let driver = tampered(card.open(), move |event| {
        if let Event::Read(NocNode::PCIE, address, bytes) = event
            && address == u64::from(HOST_COMPLETION)
        {
            println!("{FINISHED}{}", bytes[0]);
        }
        Ok(())
    });
    let device = Device::open(driver).unwrap();
    let source = device.allocate(20 << 10, grid.cols + grid.rows).unwrap();
    let mut commands = CommandBuffer::new();
    for _ in 0..100 {
        probes::relay(&device, &mut commands, "step", &source).unwrap();
    }
    let loaded = device.load(commands).unwrap();
    let flag = Arc::new(AtomicBool::new(false));
    let mut on_progress = |done, total| {
        let Some(ending) = ending.take() else { return };
        assert!(done < total);
        match &*ending {
            "exit" => drop(thread::spawn(|| process::exit(7))),
            "stuck" => {
                send(SIGTERM);
                thread::sleep(LONG);
            }
            "handled" => {
                signal_hook::flag::register(SIGTERM, flag.clone()).unwrap();
                send(SIGTERM);
            }
            signal => send(signal.parse().unwrap()),
        }
        thread::sleep(Duration::from_millis(300));
    };
    for _ in 0..2 {
        device.replay(&loaded, &mut on_progress).unwrap();
    }
    process::exit(flag.load(Ordering::Relaxed).into())
}

/// How the process ended, and how many jobs its card had finished by then.
fn outcome(test: &str, ending: impl ToString) -> (ExitStatus, u32) {
    if let Ok(ending) = env::var(ENDING) {
        replay_until(ending);
    }
    // A test that runs in the background, or under nohup, would hand down signals that are ignored.
    let output = Command::new("env")
        .arg("--default-signal")
        .arg(env::current_exe().unwrap())
        .args(["--exact", &format!("signals::{test}"), "--nocapture"])
        .env(ENDING, ending.to_string())
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let (_, last) = printed.rsplit_once(FINISHED).unwrap();
    (output.status, last.trim().parse().unwrap())
}

#[test]
fn a_signal_waits_for_the_replay_and_no_other_starts() {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        let (status, jobs) = outcome("a_signal_waits_for_the_replay_and_no_other_starts", signal);
        assert_eq!((status.signal(), jobs), (Some(signal), 1));
    }
}

#[test]
fn exit_on_another_thread_waits_too() {
    let (status, jobs) = outcome("exit_on_another_thread_waits_too", "exit");
    assert_eq!((status.code(), jobs), (Some(7), 1));
}

#[test]
fn the_wait_has_a_deadline() {
    let started = Instant::now();
    let (status, jobs) = outcome("the_wait_has_a_deadline", "stuck");
    assert_eq!((status.signal(), jobs), (Some(SIGTERM), 0));
    assert!((Duration::from_secs(3)..LONG).contains(&started.elapsed()));
}

#[test]
fn a_program_that_handles_the_signal_keeps_it() {
    let (status, jobs) = outcome("a_program_that_handles_the_signal_keeps_it", "handled");
    assert_eq!((status.code(), jobs), (Some(1), 2));
}
