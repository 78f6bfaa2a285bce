//! The console, in headless Chromium and over plain HTTP, and the queries behind it.

mod browser;
mod pages;
mod search;
mod sessions;
