//! Administrators change a group of `group` or of `share`, at one server or at replicas.
//!
//! What they are told, and who is then listed, must fit one order of their calls.

use std::{collections::BTreeSet, error::Error};

use cloister_client::Profile;
use cloister_group::{Auditor, HeadFrom};
use cloister_share::Rights;
use cloister_simulator::{
    History, Site, SiteOptions, below, chance, has_faults, pause, persist, pick, reach,
};
use futures_util::future::join_all;

const GROUP: &str = "team";
/// It is always a member.
const FOUNDER: &str = "zoe";

#[derive(Clone, Copy, Debug)]
enum Call {
    Add(&'static str),
    Remove(&'static str),
    List,
}

#[derive(Clone, Debug, PartialEq)]
enum Answer {
    Changed(bool),
    Members(Vec<String>),
}

fn apply(members: &mut BTreeSet<&'static str>, call: &Call) -> Answer {
    match call {
        Call::Add(name) => Answer::Changed(members.insert(name)),
        Call::Remove(name) => Answer::Changed(members.remove(name)),
        Call::List => Answer::Members(members.iter().map(|name| name.to_string()).collect()),
    }
}

#[expect(clippy::large_enum_variant, reason = "there are two")]
enum Admin {
    Group(cloister_group::Admin, Auditor),
    Share(cloister_share::Admin),
}

impl Admin {
    async fn connect(is_share: bool, profile: &Profile) -> Self {
        match is_share {
            true => Self::Share(cloister_share::Admin::connect(profile).await.unwrap()),
            false => {
                Self::Group(cloister_group::Admin::new(profile), Auditor::new(profile).unwrap())
            }
        }
    }

    async fn create(&mut self) {
        match self {
            Self::Group(admin, _) => {
                let mut options = cloister_group::GroupOptions::default();
                (options.partition_size, options.history) = (2, chance(50));
                admin.create(GROUP, [FOUNDER], &options).await.map(drop).unwrap()
            }
            Self::Share(admin) => {
                admin.create(GROUP, &Default::default()).await.unwrap();
                admin.add(GROUP, &[FOUNDER], Rights::Read).await.map(drop).unwrap()
            }
        }
    }

    async fn call(&mut self, call: Call) -> Result<Answer, Box<dyn Error>> {
        Ok(match (self, call) {
            (Self::Group(admin, _), Call::Add(name)) => {
                Answer::Changed(admin.add(GROUP, [name]).await?.changed > 0)
            }
            (Self::Group(admin, _), Call::Remove(name)) => {
                Answer::Changed(admin.remove(GROUP, [name]).await?.changed > 0)
            }
            // This reads the lists in the object store, and checks them against the service's head.
            (Self::Group(_, auditor), Call::List) => {
                Answer::Members(auditor.members(GROUP, HeadFrom::Service).await?)
            }
            (Self::Share(admin), Call::Add(name)) => {
                Answer::Changed(admin.add(GROUP, &[name], Rights::Read).await? > 0)
            }
            (Self::Share(admin), Call::Remove(name)) => {
                match admin.remove(GROUP, &[name], Rights::Read).await {
                    Err(error) if error.to_string().contains("is not a member") => {
                        Answer::Changed(false)
                    }
                    removed => Answer::Changed(removed? > 0),
                }
            }
            (Self::Share(admin), Call::List) => Answer::Members(
                admin.members(GROUP).await?.into_iter().map(|member| member.name).collect(),
            ),
        })
    }
}

pub async fn run() {
    let (is_share, mut options) = (chance(40), SiteOptions::default());
    (options.servers, options.has_witness) = (1 + below(2) as usize, chance(85));
    reach(if is_share { "scenario: membership of share" } else { "scenario: membership of group" });
    let site = Site::start(
        if is_share { cloister_share::system() } else { cloister_group::system() },
        options,
    )
    .await;
    let mut admins = Vec::new();
    for name in ["ada", "eve"] {
        admins.push(Admin::connect(is_share, &site.grant(name, &["admin"])).await);
    }
    admins[0].create().await;

    let (history, pace) = (History::default(), site.fault_time_ms());
    let work = admins.iter_mut().map(async |admin| {
        for _ in (0..6).take_while(|_| has_faults()) {
            let name = *pick(&["alice", "bob", "carol"]);
            let call = *pick(&[Call::Add(name), Call::Add(name), Call::Remove(name), Call::List]);
            let _ = history.record(call, admin.call(call)).await;
            pause(pace).await;
        }
    });
    site.under_faults(join_all(work)).await;

    persist(async || history.record(Call::Add("dave"), admins[0].call(Call::Add("dave"))).await)
        .await;
    site.restart();
    persist(async || history.record(Call::List, admins[1].call(Call::List)).await).await;
    history.check(BTreeSet::from([FOUNDER]), apply);
}
