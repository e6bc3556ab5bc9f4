//! What an analyst asks for, and what providers approve.

use alloc::{format, string::String, vec::Vec};

use cloister_jobs::confined::{INSTRUCTIONS, LEAST_MEMORY, MOST_MEMORY, Param, Program};
use cloister_runtime::{Refusal, codec::encode};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

use crate::{
    Party,
    dataset::check_name,
    limits::{INPUTS, PARAM_BYTES, PARAMS, RUNS, SCRIPT_BYTES},
};

/// A job as its analyst describes it, with parties and datasets by name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Draft {
    /// The script and all that it is given.
    pub program: Program,
    /// For each input, the name that `map` is told, the provider and the dataset.
    pub inputs: Vec<(String, String, String)>,
    /// Who gets the result.
    pub recipients: Vec<String>,
    /// How often it may run.
    pub runs: u32,
}

/// All that an approval covers. Its hash is the job's id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    /// Chosen by the clean room, so that the analyst cannot choose the id.
    pub salt: [u8; 16],
    /// Who proposed it, and alone may run it.
    pub analyst: Party,
    /// The script and all that it is given.
    pub program: Program,
    /// The data, in the order in which it is read.
    pub inputs: Vec<Input>,
    /// Who gets the result.
    pub recipients: Vec<Party>,
    /// How often it may run.
    pub runs: u32,
}

/// One version of one dataset, as a job's input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    /// What `map` is told.
    pub name: String,
    /// Whose it is.
    pub provider: Party,
    /// The provider's name for it.
    pub dataset: String,
    /// It changes whenever the dataset is put again.
    pub version: Bytes32,
}

impl Proposal {
    /// The job's id.
    pub fn id(&self) -> Bytes32 {
        Bytes32::hash("cleanroom job 1", &[&encode(self)])
    }

    /// Those who must approve, each once.
    pub fn providers(&self) -> Vec<&Party> {
        let mut providers: Vec<_> = self.inputs.iter().map(|input| &input.provider).collect();
        providers.sort();
        providers.dedup();
        providers
    }

    /// Whether `party` may see it.
    pub(crate) fn concerns(&self, party: &Party) -> bool {
        self.analyst == *party
            || self.recipients.contains(party)
            || self.inputs.iter().any(|input| input.provider == *party)
    }
}

impl Draft {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let Program { name, source, params, instructions, memory, min_group } = &self.program;
        let is_long =
            |value: &Param| matches!(value, Param::Text(text) if text.len() > PARAM_BYTES);
        let limits = [
            (source.len() <= SCRIPT_BYTES, format!("a script of {} KiB", SCRIPT_BYTES >> 10)),
            (name.len() <= 59, "a script whose name has 59 bytes".into()),
            (
                params.len() <= PARAMS && !params.values().any(is_long),
                format!("{PARAMS} parameters of {PARAM_BYTES} bytes each"),
            ),
            ((1..=INPUTS).contains(&self.inputs.len()), format!("from 1 to {INPUTS} inputs")),
            (
                (1..=INPUTS).contains(&self.recipients.len()),
                format!("from 1 to {INPUTS} recipients"),
            ),
            ((1..=RUNS).contains(&self.runs), format!("from 1 to {RUNS} runs")),
            (*min_group >= 1, "a --min-group of 1 or more".into()),
            (
                (1..=INSTRUCTIONS).contains(instructions),
                format!("from 1 to {INSTRUCTIONS} instructions for a call"),
            ),
            (
                (LEAST_MEMORY as u64..=MOST_MEMORY as u64).contains(memory),
                format!("from 1 to {} MiB for an interpreter", MOST_MEMORY >> 20),
            ),
        ];
        if let Some((_, limit)) = limits.into_iter().find(|(is_kept, _)| !is_kept) {
            return Err(Refusal::limit(format!("a job in a clean room may have {limit}")));
        }
        params.keys().try_for_each(|name| check_name("a parameter", name))?;
        for (name, _, dataset) in &self.inputs {
            check_name("an input", name).and(check_name("a dataset", dataset))?;
        }
        if name.chars().any(is_hidden) {
            return Err(Refusal::invalid("the script's name has an invisible character"));
        }
        for (number, line) in (1..).zip(source.split('\n')) {
            if let Some(hidden) = line.chars().find(|c| *c != '\t' && is_hidden(*c)) {
                return Err(Refusal::invalid(format!(
                    "{name}:{number}: an approver could not see the character {}; in a string, write it like that",
                    hidden.escape_unicode()
                )));
            }
        }
        Ok(())
    }
}

/// Whether a terminal hides this character, or lets it hide or reorder others. Lua ends a comment at a
/// lone carriage return, for one. The list has all of Unicode's `Default_Ignorable_Code_Point`.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
                | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
                | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
                | '\u{e0000}'..='\u{e0fff}'
        )
}
