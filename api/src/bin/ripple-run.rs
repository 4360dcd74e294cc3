//! The `ripple-run` command line.

/// Faster than the system's allocator when many threads allocate.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // A panic on a worker thread is turned into an error and reported there, so it is not printed here too.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() == Some("main") || std::env::var("RUST_BACKTRACE").is_ok_and(|on| on != "0") {
            report(panic);
        }
    }));
    ripple_api::main()
}
