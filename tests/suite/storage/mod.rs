//! Storage that lasts: history, compaction, clustering, damage, rivals and crashes.

mod clustering;
mod damage;
mod faulty_store;
mod fixture;
mod history;
mod object_store;
mod rivals;
mod simulation;
