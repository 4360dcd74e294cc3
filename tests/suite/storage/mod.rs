//! Storage that lasts: history, compaction, clustering, damage, rivals and crashes.

mod clustering;
mod damage;
mod faulty_store;
mod fixture;
mod history;
mod rivals;
mod simulation;
