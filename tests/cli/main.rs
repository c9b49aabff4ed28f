//! End-to-end tests of the `toolgate` binary, against loopback servers that the tests start.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod authorizer;
mod aws;
mod check;
mod compression;
mod config;
mod connection_reuse;
mod credentials;
mod decide;
mod harness;
mod identity_headers;
mod jwt;
mod limits;
mod listener;
mod proxy;
mod record_tools;
mod redis;
mod reload;
mod replicas;
mod report;
mod rewrite;
mod scripts;
mod search;
mod shutdown;
mod telemetry;
mod transport;
mod verify;
