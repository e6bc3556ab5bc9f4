//! Every meter's account and bills, and the steps that change them.

use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};
use core::{num::NonZeroU32, ops::Range};

use cloister_aggregate::{Aggregator, Group, Pages, Party};
use cloister_runtime::cow::CowMap;
use postcard::fixint;
use serde::{Deserialize, Serialize};

use super::{
    account::{Account, Occasion, Settled},
    accounts::Accounts,
    prices::{Direction, Span},
    schedule::{Calendar, Schedule},
    statement::{Exported, Statement},
};
use crate::limits::{Limits, MAX_CLOSED_PERIODS, MAX_RUNS};

#[derive(Clone, Default)]
pub(crate) struct Ledger {
    pub schedule: Schedule,
    pub accounts: Accounts,
    /// By the first slot of their period.
    pub bills: BTreeMap<u32, Bills>,
    pub final_bills: CowMap<Party, FinalBill>,
    pub written_off: WrittenOff,
}

/// The bills of one closed period.
#[derive(Clone, Default)]
pub(crate) struct Bills {
    /// How many accounts there were.
    pub count: u32,
    /// The supplier has had the last page.
    pub is_fetched: bool,
    statements: Pages<Statement>,
    exported: Pages<Exported>,
}

/// The bill of an account that the supplier closed. It is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FinalBill {
    pub slots: Range<u32>,
    pub statement: Statement,
    pub exported: Exported,
}

/// What the rule kept from every bill. Only the count may be shown. It is stored.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct WrittenOff {
    pub readings: u64,
    #[serde(with = "fixint::le")]
    pub import_wh: u64,
    #[serde(with = "fixint::le")]
    pub export_wh: u64,
}

/// It is stored, so new variants go last.
#[derive(Serialize, Deserialize)]
pub(crate) enum Step {
    /// Opens the next party's account, in this area.
    Opened(Group),
    Priced(Vec<Span>),
    /// Takes away the prices from this slot on.
    Unpriced(u32),
    Calendar(Calendar),
    /// Closes the period that begins at this slot, and withdraws the open ones before it.
    PeriodClosed(u32),
    Fetched(u32),
    AccountClosed(Party, NonZeroU32),
    /// Only snapshots hold this variant and those after it.
    Account(Box<Account>),
    /// The next bills of the period that begins at this slot.
    Bills(u32, Vec<(Statement, Option<Exported>)>),
    FinalBill(Party, FinalBill),
    WrittenOff(WrittenOff),
}

impl Bills {
    pub fn get(&self, party: Party) -> (Statement, Option<Exported>) {
        (self.statements.get(party.index()), self.exported.borrow(party.index()).copied())
    }

    fn push(&mut self, (statement, exported): (Statement, Option<Exported>)) {
        self.statements.update(self.count as usize, |place| *place = statement);
        if let Some(exported) = exported {
            self.exported.update(self.count as usize, |place| *place = exported);
        }
        self.count += 1;
    }
}

impl Ledger {
    pub fn update(&mut self, party: Party, change: impl FnOnce(&mut Account, &mut Schedule)) {
        if let Some(account) = self.accounts.get_mut(party) {
            change(account, &mut self.schedule);
        }
    }

    /// The periods whose bills must go to make room for another's.
    pub fn displaced(&self, limits: &Limits) -> impl Iterator<Item = (&u32, &Bills)> {
        let mut room =
            Some((limits.kept_bills.saturating_sub(self.accounts.count), MAX_CLOSED_PERIODS - 1));
        self.bills.iter().rev().filter(move |(_, bills)| {
            room = room.and_then(|(room, periods)| {
                Some((room.checked_sub(bills.count)?, periods.checked_sub(1)?))
            });
            room.is_none()
        })
    }

    pub fn apply(&mut self, step: Step, parties: &Aggregator, limits: &Limits) {
        match step {
            Step::Opened(area) => {
                let name = parties.name(Party::from_index(self.accounts.count));
                let mut named = parties.named(name);
                // In a log of the first release, another Unicode spelling was another meter.
                named.retain(|party| parties.name(*party) == name);
                let earlier = named.into_iter().rev().find_map(|party| self.accounts.get(party));
                let fresh = || Account { area, ..Account::default() };
                self.accounts.push(earlier.map_or_else(fresh, |earlier| earlier.successor(area)));
            }
            Step::Priced(spans) => self.schedule.prices.set(&spans),
            Step::Unpriced(slot) => self.schedule.prices.truncate(slot),
            Step::Calendar(calendar) => self.schedule.calendar = calendar,
            Step::PeriodClosed(start) => self.close_period(start, parties, limits),
            Step::Fetched(start) => self.bills.entry(start).or_default().is_fetched = true,
            Step::AccountClosed(party, at) => self.close_account(party, at, limits),
            Step::Account(account) => self.accounts.push(*account),
            Step::Bills(start, page) => {
                let bills = self.bills.entry(start).or_default();
                page.into_iter().for_each(|bill| bills.push(bill));
            }
            Step::FinalBill(party, bill) => drop(self.final_bills.insert(party, bill)),
            Step::WrittenOff(written_off) => self.written_off = written_off,
        }
    }

    fn close_period(&mut self, start: u32, parties: &Aggregator, limits: &Limits) {
        let Some(period) = self.schedule.calendar.period_for(start) else { return };
        let displaced: Vec<_> = self.displaced(limits).map(|(start, _)| *start).collect();
        self.bills.retain(|start, _| !displaced.contains(start));

        let mut bills = Bills::default();
        for party in (0..self.accounts.count).map(Party::from_index) {
            let mut settled = Settled::default();
            self.update(party, |account, schedule| {
                let occasion = match account.closed_at {
                    // This bill takes all that the account has, so periods that lie before its end
                    // would each give a running total.
                    Some(at) if at.get() > period.end => return,
                    Some(_) => Occasion::Backlog,
                    None if parties.is_replaced(party) && account.end() <= period.end => {
                        Occasion::End
                    }
                    None => Occasion::Period,
                };
                if occasion == Occasion::Period || account.owes(schedule, limits) {
                    settled = account.settle(period.slots(), occasion, schedule, limits);
                }
            });
            self.write_off(&settled);
            bills.push((settled.statement, settled.exported));
        }
        self.bills.insert(start, bills);

        let Calendar { periods, fixed_until, .. } = &mut self.schedule.calendar;
        *fixed_until = period.end.max(*fixed_until);
        periods.retain(|other| other.is_closed || other.start >= start);
        periods.iter_mut().for_each(|other| other.is_closed |= other.start == start);
        let closed = periods.iter().filter(|period| period.is_closed).count();
        periods.drain(..closed.saturating_sub(MAX_CLOSED_PERIODS));
    }

    fn close_account(&mut self, party: Party, at: NonZeroU32, limits: &Limits) {
        let (mut settled, mut slots) = (Settled::default(), 0..at.get());
        self.update(party, |account, schedule| {
            account.closed_at = Some(at);
            let since = account.since.unwrap_or(slots.end);
            slots.start = since.max(schedule.calendar.closed_until()).min(slots.end);
            settled = account.settle(slots.clone(), Occasion::End, schedule, limits);
        });
        self.write_off(&settled);
        let (statement, exported) = (settled.statement, settled.exported.unwrap_or_default());
        self.final_bills.insert(party, FinalBill { slots, statement, exported });
    }

    fn write_off(&mut self, settled: &Settled) {
        self.written_off.readings += u64::from(settled.statement.written_off);
        for (direction, part) in &settled.written_off {
            match direction {
                Direction::Import => self.written_off.import_wh += part.wh,
                Direction::Export => self.written_off.export_wh += part.wh,
            }
        }
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Step> {
        let mut spans = self.schedule.prices.within(0..Span::OPEN);
        let prices = core::iter::from_fn(move || {
            Some(spans.by_ref().take(MAX_RUNS).collect::<Vec<_>>()).filter(|some| !some.is_empty())
        });
        let accounts = self.accounts.iter().map(|account| Step::Account(account.into()));
        let bills = self.bills.iter().flat_map(|(&start, bills)| {
            let page = move |first: u32| {
                let parties = (first..bills.count).take(1_024).map(Party::from_index);
                Step::Bills(start, parties.map(|party| bills.get(party)).collect())
            };
            let fetched = bills.is_fetched.then_some(Step::Fetched(start));
            (0..=bills.count).step_by(1_024).map(page).chain(fetched)
        });
        let finals = self.final_bills.iter();
        let finals = finals.map(|(party, bill)| Step::FinalBill(*party, bill.clone()));
        [Step::Calendar(self.schedule.calendar.clone()), Step::WrittenOff(self.written_off)]
            .into_iter()
            .chain(prices.map(Step::Priced))
            .chain(accounts)
            .chain(bills)
            .chain(finals)
    }
}
