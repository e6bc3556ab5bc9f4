//! Hybrid encryption and classic IBBE: their arithmetic alone, with nothing signed, sent or stored.

use std::hint::black_box;

use cloister_ibbe::{Identity, MasterKey, PublicKey};
use cloister_seal::{Key, RecipientKey, wrap};

use crate::{
    report::{self, Table, cycle, seconds, time},
    rig::{bytes, people},
};

/// One X25519 wrap of the group key for each member. Creating a group and removing a member both
/// wrap it for everyone; adding wraps it once.
pub struct Hybrid {
    /// For one wrap.
    pub seconds: f64,
    pub bytes: usize,
}

impl Hybrid {
    /// Wraps are independent, so those for a thousand members stand for all.
    pub fn measure() -> Self {
        let members: Vec<_> = (0..1000)
            .map(|_| RecipientKey::from_secret(Key::generate().unwrap().expose()).unwrap())
            .collect();
        let keys: Vec<_> = members.iter().map(RecipientKey::public_key).collect();
        let secret = Key::generate().unwrap();
        let wrap = |member: &_| black_box(wrap(member, b"", secret.expose()).unwrap());
        assert_eq!(**members[0].open(b"", &wrap(&keys[0])).unwrap(), *secret.expose());
        let seconds = report::measure("hybrid", || cycle(&keys, |member| drop(wrap(member))));
        let seconds = seconds.unwrap_or(f64::NAN);
        Self { seconds, bytes: wrap(&keys[0]).len() }
    }
}

/// One partition for everyone, from the public key: every change is an encryption.
pub fn classic(is_full: bool) {
    const REAL: usize = 1000;
    let master = MasterKey::generate().unwrap();
    let real = master.public_key(REAL).to_validated();
    let (fixed, powers) = real.split_at(real.len() - 192 * (REAL + 1));
    let mut table = Table::new(&[
        "members",
        "create, add or remove",
        "the same with the master key",
        "decrypt",
        "public key",
    ]);
    for count in [1000, 10_000].into_iter().chain(is_full.then_some(100_000)) {
        // Past the first thousand the powers repeat. They cost the same, and take no minutes to make.
        let powers = powers.iter().cycle().take(192 * (count + 1));
        let public =
            PublicKey::from_validated(&Vec::from_iter(fixed.iter().chain(powers).copied()))
                .unwrap();
        let set: Vec<_> = people(count).iter().map(|name| Identity::new(name.as_bytes())).collect();
        let (user, (header, key)) = (master.user_key(&set[0]), public.encrypt(&set).unwrap());
        let opened = public.decrypt(&user, &set, &header).unwrap();
        let with_master = || master.encrypt(&master.receivers(set.iter().copied())).unwrap();
        let times = [
            seconds(&format!("{count}/encrypt"), || public.encrypt(&set).unwrap()),
            seconds(&format!("{count}/master"), with_master),
            seconds(&format!("{count}/decrypt"), || public.decrypt(&user, &set, &header).unwrap()),
        ]
        .map(time);
        assert!(count > REAL || opened.expose() == key.expose());
        table.row(
            [report::count(count)]
                .into_iter()
                .chain(times)
                .chain([bytes(PublicKey::encoded_len(count))]),
        );
    }
    table.print("Classic IBBE, with 144 bytes of key metadata");
}
