//! What the owner's commands and the clean room need of each other.

use crate::support::Party;

#[test]
fn revoking_an_analyst_needs_the_clean_room_only_once_there_is_a_provider() {
    let all = Party::owner("");
    let _router = all.serve("pubsub");
    all.run("grant ann --role analyst,subscriber --out ann.profile");
    all.run("grant bob --role analyst --out bob.profile");
    assert_eq!(all.run("revoke ann"), "revoked ann in pubsub\n");
    assert_eq!(all.json_lines("grants list --json")[0]["state"], "revoked");
    all.run("grant ann --role subscriber --out narrower.profile");

    let provider = "grant north --role provider --out north.profile";
    all.refused(provider, "`cleanroom` must first learn of the revocations");
    assert!(!all.path("north.profile").exists());
    let room = all.serve("cleanroom");
    all.run(provider);
    all.refused("dataset ls --profile ann.profile", "revoked");
    all.run("dataset ls --profile bob.profile");

    room.stop();
    all.run("grant south --role provider --out south.profile");
    all.refused("revoke bob", "not revoked yet in cleanroom");
}

#[test]
fn the_clean_room_shows_the_fingerprint_that_request_printed() {
    let all = Party::owner("");
    let asked = all.json_lines("request north --json").remove(0);
    all.run("grant north --role provider --request north.request --out north.profile");
    let _room = all.serve("cleanroom");
    all.write("in.csv", "id\n1\n");
    let put = all.json_lines("dataset put rows in.csv --json --profile north.profile").remove(0);
    assert_eq!(
        put["provider"]["key"].as_str().unwrap()[..32],
        *asked["fingerprint"].as_str().unwrap()
    );
}
