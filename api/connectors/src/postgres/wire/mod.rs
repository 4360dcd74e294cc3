//! A blocking client for PostgreSQL's protocol. The usual crates cannot open a replication connection.

mod certificate;
mod connection;
mod login;
mod reader;
mod settings;
mod socket;
mod tls;

pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

pub use self::{
    connection::{Connection, Use},
    reader::{Reader, malformed},
    settings::{Keywords, Settings},
};
