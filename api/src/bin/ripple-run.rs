//! The `ripple-run` command line.

/// Faster than the system's allocator when many threads allocate.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    let _ = delay_huge_pages();
    // A panic on a worker thread is turned into an error and reported there, so it is not printed here too.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() == Some("main") || std::env::var("RUST_BACKTRACE").is_ok_and(|on| on != "0") {
            report(panic);
        }
    }));
    ripple_api::main()
}

/// Turns huge pages off for the first moments. They speed up long work, but the kernel has to clear all 2 MiB of each, and
/// a short run uses little of that. On a virtual machine, the clearing can take longer than the run.
#[cfg(target_os = "linux")]
fn delay_huge_pages() -> std::io::Result<()> {
    use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};
    const DELAY: std::time::Duration = std::time::Duration::from_millis(50);

    if !transparent_huge_pages_are_disabled()? {
        disable_transparent_huge_pages(true)?;
        std::thread::Builder::new().spawn(|| {
            std::thread::sleep(DELAY);
            disable_transparent_huge_pages(false)
        })?;
    }
    Ok(())
}
