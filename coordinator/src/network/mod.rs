//! What lets other machines reach the coordinator: its addresses, its certificates and its own nats-server.

pub mod addresses;
pub mod broker;
pub mod tickets;
pub mod tls;
