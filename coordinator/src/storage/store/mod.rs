//! The redb file. The ledger in it is the authority, and the other tables only save replaying it.
//!
//! Any thread may read through the [`Store`]. There is one [`Writer`], and the decider's thread has it.

mod database;
mod free_pages;
mod pool_record;
mod reader;
mod shells;
mod tables;
mod writer;

pub use database::{FILE, Store, is_in_store};
pub use free_pages::FreePages;
pub use reader::Reader;
pub use writer::Writer;
