//! Storage that lasts: history, compaction, clustering, damage, rivals and crashes.

mod clustering;
mod damage;
mod expiry;
mod faulty_store;
mod fixture;
mod history;
mod object_store;
mod pieces;
mod restore;
mod rivals;
mod sharing;
mod simulation;
mod space;
