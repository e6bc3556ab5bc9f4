//! The options of each filter of a session's inbox.

use alloc::collections::BTreeMap;

use cloister_mqtt::Options;

/// Ids are given out in turn, and a client with many subscriptions tends to make them alike. So this
/// keeps runs of ids, and a delivery seldom has a large table to search.
#[derive(Clone, Default)]
pub struct FilterOptions {
    /// By its first id, each run's last id and its options.
    runs: BTreeMap<u32, (u32, Options)>,
}

impl FilterOptions {
    #[inline]
    pub fn get(&self, id: u32) -> Option<&Options> {
        self.run_of(id).map(|(_, (_, options))| options)
    }

    pub fn insert(&mut self, id: u32, options: Options) {
        self.remove(id);
        let alike = |id: Option<u32>| {
            let (first, (last, own)) = self.run_of(id?)?;
            (*own == options).then_some((*first, *last))
        };
        let first = alike(id.checked_sub(1)).map_or(id, |(first, _)| first);
        let (next, last) = alike(id.checked_add(1)).unwrap_or((id, id));
        self.runs.remove(&next);
        self.runs.insert(first, (last, options));
    }

    pub fn remove(&mut self, id: u32) {
        let Some((&first, &(last, options))) = self.run_of(id) else { return };
        self.runs.remove(&first);
        self.runs.extend((first < id).then(|| (first, (id - 1, options))));
        self.runs.extend((id < last).then(|| (id + 1, (last, options))));
    }

    #[inline]
    fn run_of(&self, id: u32) -> Option<(&u32, &(u32, Options))> {
        self.runs.range(..=id).next_back().filter(|(_, (last, _))| id <= *last)
    }
}

#[cfg(test)]
mod tests {
    use cloister_mqtt::QoS;

    use super::*;

    #[test]
    fn it_agrees_with_an_array_after_any_five_changes() {
        let with = |qos| Options {
            qos,
            no_local: false,
            retain_as_published: false,
            subscription_id: None,
        };
        let values = [None, Some(with(QoS::AtMostOnce)), Some(with(QoS::AtLeastOnce))];
        for changes in 0..9_usize.pow(5) {
            let (mut options, mut array) = (FilterOptions::default(), [None; 4]);
            for change in (0..5).map(|step| changes / 9_usize.pow(step) % 9) {
                let id = change / 3;
                array[id] = values[change % 3];
                match array[id] {
                    Some(new) => options.insert(id as u32, new),
                    None => options.remove(id as u32),
                }
            }
            assert_eq!([0, 1, 2, 3].map(|id| options.get(id).copied()), array);
            let runs = array.chunk_by(PartialEq::eq).filter(|run| run[0].is_some());
            assert_eq!(options.runs.len(), runs.count());
        }
    }
}
