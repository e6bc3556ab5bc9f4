//! Runs the age crate for a number of X25519 recipients, as criterion asks in the benchmark.
//!
//! It prints the bytes of a header. Then for each line `make N` or `open N`, it makes a header that
//! often, or opens one as the recipient in the middle, and prints the seconds.

use std::{hint::black_box, time::Instant};

use age::{Encryptor, Identity as _, Recipient, secrecy::ExposeSecret, x25519::Identity};
use age_core::format::FileKey;

#[allow(deprecated, reason = "age prefers its post-quantum recipients")]
fn main() {
    let count: usize = std::env::args().nth(1).expect("the number of readers").parse().unwrap();
    let people: Vec<_> = (0..count).map(|_| Identity::generate()).collect();
    let recipients: Vec<_> = people.iter().map(Identity::to_public).collect();
    let make = || {
        let all = recipients.iter().map(|recipient| recipient as &dyn Recipient);
        let mut header = Vec::new();
        black_box(Encryptor::with_recipients(all).unwrap().wrap_output(&mut header).unwrap());
        header
    };

    // Parsing the header and checking its MAC are left out, in age's favour.
    let key = FileKey::new(Box::new([7; 16]));
    let tried = recipients[..=count / 2].iter();
    let stanzas: Vec<_> = tried.flat_map(|one| one.wrap_file_key(&key).unwrap().0).collect();
    let open = || {
        let opened = people[count / 2].unwrap_stanzas(&stanzas).unwrap().unwrap();
        assert_eq!(opened.expose_secret(), &[7; 16]);
    };

    println!("{}", make().len());
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (verb, times) = line.split_once(' ').expect("a verb and a number");
        let began = Instant::now();
        for _ in 0..times.parse::<u64>().unwrap() {
            if verb == "make" { drop(make()) } else { open() }
        }
        println!("{}", began.elapsed().as_secs_f64());
    }
}
