//! What sealing adds to the cipher, for a record of the log and for a stream such as a file.

use cloister_seal::{Key, Opener, Sealer};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::report::{self, Table, count, figure, seconds, time};

const CONTEXT: &[u8] = b"benchmark";

pub fn run() {
    report::baseline("AES-256-GCM by ring, in place, under a key that is ready");
    let key = Key::generate().unwrap();
    let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key.expose()).unwrap());
    let mut table = Table::new(&["form", "bytes", "bare cipher", "seal", "÷ bare", "open"]);
    let record: [Step; 2] = [
        |key, plain| key.seal(CONTEXT, plain).unwrap(),
        |key, sealed| std::mem::take(&mut *key.open(CONTEXT, sealed).unwrap()),
    ];
    let stream: [Step; 2] = [seal_stream, open_stream];
    for (form, [seal, open], size) in
        [("record", record, 300), ("record", record, 64 << 10), ("stream", stream, 1 << 20)]
    {
        let plain = vec![0x5a; size];
        let (sealed, mut buffer) = (seal(&key, &plain), plain.clone());
        assert!(open(&key, &sealed) == plain);
        let bare = seconds(&format!("{form}/{size}/bare"), || {
            let nonce = Nonce::assume_unique_for_key([0; 12]);
            cipher.seal_in_place_separate_tag(nonce, Aad::empty(), &mut buffer).unwrap()
        });
        let sealing = seconds(&format!("{form}/{size}/seal"), || seal(&key, &plain));
        let opening = seconds(&format!("{form}/{size}/open"), || open(&key, &sealed));
        let cells = [time(bare), time(sealing), figure(sealing / bare), time(opening)];
        table.row([form.into(), count(size)].into_iter().chain(cells));
    }
    table.print("On one core");
}

type Step = fn(&Key, &[u8]) -> Vec<u8>;

fn seal_stream(key: &Key, plain: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::with_capacity(2 * plain.len());
    let mut sealer = Sealer::new(key, CONTEXT, &mut sealed).unwrap();
    sealer.push(plain, &mut sealed).unwrap();
    sealer.finish(&mut sealed).unwrap();
    sealed
}

fn open_stream(key: &Key, sealed: &[u8]) -> Vec<u8> {
    let (mut opener, mut plain) = (Opener::new(key, CONTEXT), Vec::with_capacity(sealed.len()));
    opener.push(sealed, &mut plain).unwrap();
    opener.finish(&mut plain).unwrap();
    plain
}
