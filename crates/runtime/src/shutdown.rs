//! Keeping the process alive until its cards have finished their jobs.
//!
//! When a card's file is closed, its firmware stops every RISC-V core wherever it is, and one that stops in a kernel
//! can leave the card in need of a reset. So `exit` waits for the running jobs, and so do the signals that would end
//! the process. A signal that the program handles or ignores is left to it.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

const SIGNALS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
/// A replay takes milliseconds, and a hang is given up after a second.
const PATIENCE: Duration = Duration::from_secs(3);
const INTERVAL: Duration = Duration::from_millis(1);

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static ENDING: AtomicBool = AtomicBool::new(false);

/// Waits up to three seconds for the jobs that run on cards, and holds up later ones. The process must then end.
///
/// Call it before an end that is neither `exit` nor a signal's default action. A signal handler may call it.
pub extern "C" fn wait_for_cards() {
    ENDING.store(true, SeqCst);
    let started = Instant::now();
    while RUNNING.load(SeqCst) > 0 && started.elapsed() < PATIENCE {
        thread::sleep(INTERVAL);
    }
}

/// While it lives, the process waits before it ends. Its thread takes none of the signals, which would stop the very
/// polling that they wait for.
pub(crate) struct RunningJob {
    earlier_mask: libc::sigset_t,
}

impl RunningJob {
    pub fn begin() -> RunningJob {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the function takes no arguments and does not unwind.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(wait_for_cards) });
        // Each time, since a program may give a signal its default action back.
        for signal in SIGNALS {
            if action_of(signal) == libc::SIG_DFL {
                // SAFETY: the handler has the signature that `signal` needs, and makes only calls that a handler may.
                unsafe { libc::signal(signal, handler()) };
            }
        }
        loop {
            let job = RunningJob {
                earlier_mask: block_signals(),
            };
            RUNNING.fetch_add(1, SeqCst);
            if !ENDING.load(SeqCst) {
                return job;
            }
            drop(job);
            // If the process outlasts this, it is not ending after all, or needs the card to do so.
            thread::sleep(2 * PATIENCE);
            ENDING.store(false, SeqCst);
        }
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
        // SAFETY: the mask is one that the same call gave out.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.earlier_mask, ptr::null_mut()) };
    }
}

/// Gives this thread's earlier mask.
fn block_signals() -> libc::sigset_t {
    // SAFETY: zeros are an empty `sigset_t`, and the calls touch only the two sets.
    unsafe {
        let [mut blocked, mut earlier]: [libc::sigset_t; 2] = mem::zeroed();
        for signal in SIGNALS {
            libc::sigaddset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut earlier);
        earlier
    }
}

fn action_of(signal: c_int) -> libc::sighandler_t {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn handler() -> libc::sighandler_t {
    handle as *const () as libc::sighandler_t
}

extern "C" fn handle(signal: c_int) {
    // A handler that the program installed later may call the one before it, as tokio's does. The signal is then its own.
    if action_of(signal) != handler() {
        return;
    }
    wait_for_cards();
    // SAFETY: both calls are allowed in a handler. The signal is delivered, and ends the process, when this returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
