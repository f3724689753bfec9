//! An operator's chores.

mod people;
mod space;
mod workers;
