//! Making and opening an envelope on one core, beside age and the public-key baseline.

use std::{
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use cloister_seal::{Bytes32, Key, random};
use cloister_share_enclave::{
    ObjectId,
    envelope::{Envelope, Wrapping},
    object::{Caption, Content, Footer, PURPOSE, sha256},
};
use ring::signature::{Ed25519KeyPair, KeyPair};
use x25519_dalek::{PublicKey, StaticSecret};

use crate::{
    public_key,
    report::{self, Plot, Table, Targets, seconds, time},
};

/// Fixes the baseline's shuffle, so that its reader can be put in the middle.
const SEED: u64 = 1;

/// Seconds, and bytes.
struct Cost {
    make: f64,
    open: f64,
    size: f64,
}

pub fn run(targets: &mut Targets) {
    report::baseline("the age crate, and the paper's public-key scheme");
    let program = build_age();
    let mut schemes = vec!["readers", "indexed", "indexed, with footer", "linear", "public key"];
    schemes.extend(program.is_some().then_some("age"));
    let [mut make, mut open, mut size] = [(); 3].map(|()| Table::new(&schemes));
    let mut plot = Plot::new("Making an envelope", "readers", "seconds");
    for count in [10, 100, 1_000, 10_000].into_iter().chain(report::is_full().then_some(100_000)) {
        let label = report::count(count);
        report::progress(&format!("{label} readers"));
        let readers: Vec<_> = (0..count).map(|_| Key::generate().unwrap()).collect();
        let mut costs =
            vec![bare(&readers, false), signed(&readers), bare(&readers, true), baseline(count)];
        costs.extend(program.as_ref().map(|program| age(program, count)));
        let row = |cell: &dyn Fn(&Cost) -> String| {
            [label.clone()].into_iter().chain(costs.iter().map(cell)).collect::<Vec<_>>()
        };
        make.row(row(&|cost| time(cost.make)));
        open.row(row(&|cost| time(cost.open)));
        size.row(row(&|cost| format!("{:.1}", cost.size / count as f64)));
        for (scheme, cost) in schemes[1..].iter().zip(&costs).filter(|(name, _)| **name != "linear")
        {
            plot.point(scheme, count as f64, cost.make);
        }
        if count == 10 {
            targets.at_most("bytes a reader, indexed, at 10", 64.0, costs[0].size / 10.0);
            targets.paper("88");
        }
        let [indexed, signed, _, _, age] = &costs[..] else { continue };
        for (scheme, own) in [("indexed", indexed), ("with footer", signed)] {
            let what = format!("making for {label}, {scheme}: times faster than age");
            targets.at_least(&what, 100.0, age.make / own.make);
            if count == 10_000 {
                let what = format!("opening one of {label}, {scheme}: times faster than age");
                targets.at_least(&what, 500.0, age.open / own.open);
            }
        }
    }
    make.print("Making an envelope");
    plot.record();
    open.print("Opening it, where trials find the entry in the middle");
    size.print("Bytes a reader");
}

fn wrap(key: &Key, readers: &[Key], linear: bool) -> (Envelope, Vec<u8>) {
    let mut wrapping = Wrapping::new(key, linear, readers.len()).unwrap();
    readers.iter().for_each(|reader| wrapping.add(reader).unwrap());
    wrapping.finish()
}

/// The nonce and the entries.
fn bare(readers: &[Key], linear: bool) -> Cost {
    let key = Key::generate().unwrap();
    let name = format!("{}/{}", readers.len(), if linear { "linear" } else { "indexed" });
    let make = seconds(&format!("{name}/make"), || wrap(&key, readers, linear));
    let (envelope, entries) = wrap(&key, readers, linear);
    let middle = entries.chunks(envelope.entry_size()).nth(readers.len() / 2).unwrap();
    let reader = readers.iter().find(|reader| envelope.open(middle, reader).is_some()).unwrap();
    let open = seconds(&format!("{name}/open"), || {
        assert_eq!(envelope.open(&entries, reader).unwrap().expose(), key.expose())
    });
    Cost { make, open, size: (envelope.nonce.len() + entries.len()) as f64 }
}

/// All that a write and a read do besides the content: the hash, the names and the signature.
fn signed(readers: &[Key]) -> Cost {
    let (key, object) = (Key::generate().unwrap(), "07".repeat(16).parse::<ObjectId>().unwrap());
    let signer = Ed25519KeyPair::from_seed_unchecked(&random::<32>().unwrap()).unwrap();
    let service = Bytes32(signer.public_key().as_ref().try_into().unwrap());
    let sign =
        |message: &[u8]| signer.sign(&Bytes32::hash(PURPOSE, &[message]).0).as_ref().to_vec();
    let caption = Caption { group: "bidders".into(), name: "q3.pdf".into() };
    let content = Content { size: 0, digest: Bytes32::default() };
    let write = || {
        let (envelope, entries) = wrap(&key, readers, false);
        let footer = Footer::new(1, content, (envelope, &entries), (&key, &caption)).unwrap();
        (footer.signed(object, sign), entries)
    };
    let make = seconds(&format!("{}/footer/make", readers.len()), write);
    let (footer, entries) = write();
    let open = seconds(&format!("{}/footer/open", readers.len()), || {
        let footer = Footer::verify(&footer, object, &service).unwrap();
        assert_eq!(sha256(&entries), footer.entries_digest);
        assert!(
            footer.caption(&footer.envelope.open(&entries, &readers[0]).unwrap()).unwrap()
                == caption
        );
    });
    Cost { make, open, size: (entries.len() + footer.len()) as f64 }
}

/// The program that times age. Its first build needs the network.
fn build_age() -> Option<PathBuf> {
    report::progress("building the age crate");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("age");
    let built = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--release", "--locked", "--examples", "--manifest-path"])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/share/age/Cargo.toml"))
        .arg("--target-dir")
        .arg(&target)
        .status();
    if !built.is_ok_and(|status| status.success()) {
        report::not_measured("age, since `benches/share/age` did not build");
        return None;
    }
    Some(target.join("release/examples/age-baseline"))
}

fn age(program: &Path, count: usize) -> Cost {
    let mut command = Command::new(program);
    let command = command.arg(count.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut figure = || lines.next().expect("age has stopped").unwrap().parse::<f64>().unwrap();
    let size = figure();
    let [make, open] = ["make", "open"].map(|verb| {
        let routine = |times| {
            writeln!(child.stdin.as_ref().unwrap(), "{verb} {times}").unwrap();
            Duration::from_secs_f64(figure())
        };
        report::measure(&format!("{count}/age/{verb}"), || routine).unwrap_or(f64::NAN)
    });
    assert!(child.wait().unwrap().success());
    Cost { make, open, size }
}

fn baseline(count: usize) -> Cost {
    let key = random().unwrap();
    // Any 32 bytes are a public key, so only the reader who is timed needs a private one.
    let mut readers: Vec<[u8; 32]> = (0..count).map(|_| random().unwrap()).collect();
    let mut order: Vec<_> = (0..count).collect();
    fastrand::Rng::with_seed(SEED).shuffle(&mut order);
    let reader = StaticSecret::from(random().unwrap());
    readers[order[count / 2]] = PublicKey::from(&reader).to_bytes();
    let envelope = public_key::make(&key, &readers, SEED);
    let make =
        seconds(&format!("{count}/public-key/make"), || public_key::make(&key, &readers, SEED));
    let open = seconds(&format!("{count}/public-key/open"), || {
        assert_eq!(public_key::open(&envelope, &reader), (key, count / 2 + 1))
    });
    Cost { make, open, size: envelope.len() as f64 }
}
