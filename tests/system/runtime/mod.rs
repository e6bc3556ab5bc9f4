//! The runtime's promises, checked on the network in memory with a small key-value service.

mod crowds;
#[cfg(debug_assertions)]
pub mod dcap;
mod durability;
mod flow;
mod fuzz;
mod grants;
mod https;
#[cfg(debug_assertions)]
pub mod impostor;
#[cfg(debug_assertions)]
mod join;
mod key_exchange;
mod log;
mod own_protocol;
mod platforms;
mod port;
mod recovery;
pub mod rotation;
mod snapshots;
mod store;

use cloister_runtime::tls::Credentials;
use store::{Reply, Request, Store};

use crate::testnet::{self, Disk, Site};

type Host = testnet::Host<Store>;
type Client = testnet::Client<Store>;

fn site() -> Site {
    Site::new::<Store>()
}

fn alice(site: &Site) -> Option<Credentials> {
    Some(site.grant("alice", "member"))
}

/// Serves `disk`, with Alice connected.
#[track_caller]
fn serve(site: &Site, disk: Disk) -> (Host, Client) {
    let mut host = site.serve(disk);
    let client = host.connect(alice(site));
    (host, client)
}

impl Client {
    #[track_caller]
    fn put(&mut self, host: &mut Host, key: &str, value: &str) {
        assert_eq!(self.call(host, &Request::put(key, value)), Ok(Reply::Done));
    }

    #[track_caller]
    fn get(&mut self, host: &mut Host, key: &str) -> Option<String> {
        match self.call(host, &Request::Get(key.into())) {
            Ok(Reply::Value(value)) => value,
            other => panic!("{other:?}"),
        }
    }
}

/// Checks that the enclave refuses `disk` for `reason`, and asks for no write.
#[track_caller]
fn assert_unusable(site: &Site, disk: &Disk, reason: &str) {
    let host: Host = site.open(disk.clone());
    host.assert_failed(reason);
    assert!(!host.ready && host.writes.is_empty() && host.disk == *disk);
}
