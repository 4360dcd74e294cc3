//! Links `ripple-run` at a fixed address on Linux.
//!
//! DataFusion brings over 200,000 pointers that a position-independent program has to patch on every start, which takes
//! longer than planning and computing a small run. Libraries, the stack and the heap are still placed at random.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
