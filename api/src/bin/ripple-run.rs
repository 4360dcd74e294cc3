//! The `ripple-run` command line.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // A worker's panic, as in a decoder given a damaged file, comes back as an error and is reported as one.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() == Some("main") || std::env::var("RUST_BACKTRACE").is_ok_and(|on| on != "0") {
            report(panic);
        }
    }));
    ripple_api::main()
}
