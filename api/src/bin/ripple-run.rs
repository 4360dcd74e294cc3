//! The `ripple-run` command line.

/// Faster than the system's allocator when many threads allocate.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    huge_pages::allow_after_delay();
    // A panic on a worker thread is turned into an error and reported there, so it is not printed here too.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() == Some("main") || std::env::var("RUST_BACKTRACE").is_ok_and(|on| on != "0") {
            report(panic);
        }
    }));
    ripple_api::main()
}

/// Keeps huge pages off for the first moments. They speed up long work, but the kernel has to clear all 2 MiB of each, and
/// a short run uses little of that. On a virtual machine, the clearing can take longer than the run.
#[cfg(target_os = "linux")]
mod huge_pages {
    use std::{
        sync::atomic::{AtomicBool, Ordering::Relaxed},
        time::Duration,
    };

    use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

    const DELAY: Duration = Duration::from_millis(50);

    /// It stays false if the parent process had already turned them off, and they then stay off.
    static WAS_TURNED_OFF: AtomicBool = AtomicBool::new(false);

    /// The loader calls this. Rust's runtime allocates before `main`, which would already take two huge pages.
    #[used]
    #[expect(unsafe_code, reason = "the function makes two system calls, and needs nothing of the runtime")]
    #[unsafe(link_section = ".init_array")]
    static BEFORE_MAIN: extern "C" fn() = turn_off;

    extern "C" fn turn_off() {
        let are_on = matches!(transparent_huge_pages_are_disabled(), Ok(false));
        WAS_TURNED_OFF.store(are_on && disable_transparent_huge_pages(true).is_ok(), Relaxed);
    }

    pub fn allow_after_delay() {
        if WAS_TURNED_OFF.load(Relaxed) {
            // If this fails, the run is only slower.
            _ = std::thread::Builder::new().spawn(|| {
                std::thread::sleep(DELAY);
                disable_transparent_huge_pages(false)
            });
        }
    }
}
