//! Partitions that change their size, by themselves or when an administrator says so.

use std::fs;

use cloister_group::{ADAPTIVE, HeadFrom, Member};
use serde_json::Value;

use super::{
    Team,
    commands::{Office, group},
    decrypt, encrypt,
};

#[tokio::test]
async fn a_group_in_use_moves_to_smaller_partitions_and_every_file_still_opens() {
    let names = Vec::from_iter((0..200).map(|number| format!("m{number}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    for history in [true, false] {
        let mut team = Team::start();
        team.create("g", &names, ADAPTIVE, history).await;
        let (before, writer) = (team.head("g").summary, team.grant("m0"));
        let first = encrypt(&writer, "g", "first").await.unwrap();
        for _ in 0..40 {
            Member::new(&writer).unwrap().key("g", HeadFrom::Service).await.unwrap();
        }
        assert!(team.admin.add("g", ["newcomer"]).await.unwrap().repartitioned);
        let after = team.head("g").summary;
        assert!(after.partition_size < before.partition_size);
        assert_eq!(after.key == before.key, history);

        // The key that the writer has validated serves for smaller partitions too.
        fs::remove_file(team.path("g", team.public_key("g"))).unwrap();
        let second = encrypt(&writer, "g", "second").await.unwrap();
        team.restart();
        team.admin.remove("g", ["m1"]).await.unwrap();
        let third = encrypt(&writer, "g", "third").await.unwrap();
        assert!(decrypt(&team.grant("m1"), &third).await.is_err());
        assert_eq!(decrypt(&team.grant("newcomer"), &first).await.is_ok(), history);
        let reader = team.grant("m199");
        for (file, text) in [(&third, "third"), (&second, "second"), (&first, "first")] {
            assert_eq!(decrypt(&reader, file).await.unwrap(), text);
        }
        assert!(team.auditor.groups().await.unwrap()[0].adapts);
    }
}

#[test]
fn rekey_fixes_the_size_and_hands_it_back() {
    let office = Office::new("");
    let (_service, ada) = (office.server.serve("group"), &office.ada);
    let size = || {
        let listed: Value = serde_json::from_str(&ada.run(&group("ls --json"))).unwrap();
        (listed["partition_size"].as_u64().unwrap(), listed["adapts"] == true)
    };
    ada.run(&group("create g a b c d e"));
    assert_eq!(size(), (32, true));
    let fixed = ada.run(&group("rekey g --partition-size 2"));
    assert_eq!(fixed, "rekeyed g: version 2, 5 members in 3 partitions, repartitioned\n");
    ada.refused(&group("rekey g --partition-size 4097"), "at most 4096 members in a partition");
    ada.run(&group("rekey g"));
    assert_eq!(size(), (2, false));
    ada.run(&group("rekey g --partition-size auto"));
    assert!(size().1);
}
