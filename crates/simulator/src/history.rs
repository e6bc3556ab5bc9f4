//! Checks that what concurrent clients were told fits one order of their calls: linearizability.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fmt::{Debug, Display},
};

use crate::run::{note, reach};

/// The calls of all clients, each with its answer and with when it began and ended.
#[derive(Debug)]
pub struct History<Call, Answer> {
    calls: RefCell<Vec<Entry<Call, Answer>>>,
    clock: Cell<u64>,
}

#[derive(Debug)]
struct Entry<Call, Answer> {
    call: Call,
    began: u64,
    /// `None` after an error: the call may then take effect at any later time, or never.
    ended: Option<(u64, Answer)>,
}

impl<Call, Answer> Default for History<Call, Answer> {
    fn default() -> Self {
        Self { calls: RefCell::default(), clock: Cell::default() }
    }
}

impl<Call: Debug, Answer: Debug + PartialEq + Clone> History<Call, Answer> {
    /// Makes a call, which `work` carries out, and records it. A history holds up to 128.
    pub async fn record<E: Display>(
        &self,
        call: Call,
        work: impl Future<Output = Result<Answer, E>>,
    ) -> Result<Answer, E> {
        let (text, place) = (format!("{call:?}"), self.calls.borrow().len());
        assert!(place < 128, "the history has too many calls");
        self.calls.borrow_mut().push(Entry { call, began: self.tick(), ended: None });
        note(format_args!("{text} begins"));
        let outcome = work.await;
        match &outcome {
            Ok(answer) => {
                note(format_args!("{text} gives {answer:?}"));
                self.calls.borrow_mut()[place].ended = Some((self.tick(), answer.clone()));
            }
            Err(error) => {
                note(format_args!("{text} fails: {}", error.to_string().replace('\n', "; ")));
                reach("a call's outcome is unknown");
            }
        }
        outcome
    }

    fn tick(&self) -> u64 {
        self.clock.replace(self.clock.get() + 1)
    }

    /// Looks for an order of the calls in which `apply`, beginning with `model`, gives every answer,
    /// and in which no call comes before one that had ended when it began.
    ///
    /// # Panics
    /// If there is none.
    pub fn check<Model: Clone + Ord>(
        &self,
        model: Model,
        apply: impl Fn(&mut Model, &Call) -> Answer,
    ) {
        let calls = self.calls.borrow();
        let (mut untried, mut seen, mut furthest) =
            (vec![(0_u128, model)], BTreeSet::new(), (0, 0));
        while let Some((done, model)) = untried.pop() {
            let left = || calls.iter().enumerate().filter(move |(place, _)| done & 1 << place == 0);
            let ends = left().filter_map(|(place, entry)| Some((entry.ended.as_ref()?.0, place)));
            let Some(first_end) = ends.min() else { return };
            furthest = furthest.max(first_end);
            // Calls with an answer are tried first, since they rule most orders out.
            let (answered, unknown): (Vec<_>, Vec<_>) = left()
                .filter(|(_, entry)| entry.began < first_end.0)
                .partition(|(_, entry)| entry.ended.is_some());
            for (place, entry) in unknown.into_iter().chain(answered) {
                let mut next = model.clone();
                let answer = apply(&mut next, &entry.call);
                let fits =
                    entry.ended.as_ref().map_or(next != model, |(_, given)| *given == answer);
                if fits && seen.insert((done | 1 << place, next.clone())) {
                    untried.push((done | 1 << place, next));
                }
            }
        }
        let Entry { call, ended, .. } = &calls[furthest.1];
        panic!(
            "no order of the calls explains that {call:?} gave {:?}",
            ended.as_ref().map(|(_, answer)| answer)
        );
    }
}
