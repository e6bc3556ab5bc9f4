//! The time to read the energy from a meter's DLMS message, in each of its wrappings.

use cloister_dlms::{
    Apdu, Ciphered, Keys, Registers,
    hdlc::{self, Address},
    open,
};

use crate::report::{self, Table, count, figure, time};

/// A data-notification of 660,510 Wh imported, with its scaler and unit, and the meter's clock.
const NOTIFICATION: &[u8] = b"\x0f\x40\x00\x00\x00\x00\x01\x02\
    \x02\x03\x09\x06\x01\x00\x01\x08\x00\xff\x06\x00\x01\x02\x03\x02\x02\x0f\x01\x16\x1e\
    \x02\x02\x09\x06\x00\x00\x01\x00\x00\xff\x09\x0c\x07\xe3\x0c\x10\x01\x07\x3b\x28\xff\x80\x00\xff";

pub fn run() {
    report::baseline("the notification alone");
    let (encryption, authentication) = ([1; 16].into(), Some([2; 16].into()));
    let keys = Keys { encryption, authentication, system_title: Some(*b"ABC12345") };
    let control = Ciphered::AUTHENTICATED | Ciphered::ENCRYPTED;
    let ciphered = Apdu::Ciphered(Ciphered::seal(&keys, control, 1, NOTIFICATION).unwrap());
    let address = Address { logical: 1, physical: None };
    let framed = |apdu: &[u8]| hdlc::encode(address, address, apdu, 128);

    let (mut table, mut alone) = (Table::new(&["message", "bytes", "time", "ratio"]), None);
    for (name, message, keys) in [
        ("alone", NOTIFICATION.to_vec(), None),
        ("framed", framed(NOTIFICATION), None),
        ("framed and ciphered", framed(&ciphered.encode()), Some(&keys)),
    ] {
        assert_eq!(read(&message, keys).imported.unwrap().to_string(), "660510");
        let seconds = report::seconds(name, || read(&message, keys));
        let ratio = seconds / *alone.get_or_insert(seconds);
        table.row([name.into(), count(message.len()), time(seconds), figure(ratio)]);
    }
    table.print("From a pushed message to its registers, on one core");
}

fn read(message: &[u8], keys: Option<&Keys>) -> Registers {
    let [Apdu::Notification { body, time, .. }] = &open(message, keys).unwrap()[..] else {
        panic!("it is one notification");
    };
    Registers::pushed(body, *time, None).unwrap().unwrap()
}
