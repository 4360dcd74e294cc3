//! Tests of the real `ripple-run` binary, and of Pond projects in Rust. One binary, since each links DataFusion.

#![cfg(test)]

mod checks;
mod daily_files;
mod delta;
mod export;
mod feed_model;
mod folders;
mod limits;
mod load;
mod local;
mod manual;
mod ownership;
mod partial_runs;
mod postgres;
mod processes;
mod reading;
mod readme;
mod run;
mod rust_project;
mod sandbox;
mod undo;
mod upkeep;
