//! What an analyst proposes, and the mistakes that are caught before anyone is asked to approve it.

use std::collections::HashMap;

use cloister_cleanroom_enclave::{
    dataset::ColumnKind,
    proposal::Draft,
    protocol::{Dataset, Job, Reply, Request},
};
use cloister_client::Refusal;
use cloister_compute::{Cluster, Options, Results, Script};
use cloister_jobs::confined::Program;

use crate::{Error, Room, made_up};

/// A MapReduce job on providers' datasets, for [`Room::propose`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewJob {
    /// It defines `map` and `reduce`, and perhaps `combine` and `merge`, but neither `hash` nor `iterate`.
    pub script: Script,
    /// Its parameters and budgets. It can have no lookup tables.
    pub options: Options,
    /// For each input, the name that `map` is told, and `PROVIDER/DATASET`.
    pub inputs: Vec<(String, String)>,
    /// The names of those who get the result. With none, the analyst does.
    pub recipients: Vec<String>,
    /// How often it may run; once by default.
    pub runs: u32,
    /// A key of the last step with fewer values than this is withheld; 10 by default.
    pub min_group: u32,
    /// A column that the script names may be a number in one input and text in another.
    pub allow_mixed_types: bool,
}

impl NewJob {
    /// With the defaults, and no inputs yet.
    pub fn new(script: Script) -> Self {
        Self {
            script,
            options: Options::default(),
            inputs: Vec::new(),
            recipients: Vec::new(),
            runs: 1,
            min_group: 10,
            allow_mixed_types: false,
        }
    }

    /// Adds `PROVIDER/DATASET` as an input whose name `map` is told. Inputs may share a name, but not a dataset.
    #[must_use]
    pub fn input(mut self, name: &str, dataset: &str) -> Self {
        self.inputs.push((name.into(), dataset.into()));
        self
    }

    /// Runs the script as an ordinary job, on made-up rows with the columns of its inputs, which must be
    /// among `datasets`. It withholds nothing, and errors are told in full. This blocks.
    pub fn try_on(
        &self,
        cluster: &Cluster,
        datasets: &[Dataset],
        rows: u32,
    ) -> Result<Results, Error> {
        let (_, datasets) = self.check(datasets)?;
        let folder = tempfile::tempdir().map_err(Error::system("make a temporary folder"))?;
        let (mut inputs, mut titles) = (Vec::new(), HashMap::new());
        for (place, ((name, written), dataset)) in self.inputs.iter().zip(datasets).enumerate() {
            let path = folder.path().join(format!("{place}.csv"));
            inputs.push(made_up::table(&path, &dataset.columns, rows, place as u64)?.named(name));
            titles.insert(path.display().to_string(), format!("the made-up {written}"));
        }
        self.job().results(cluster, inputs).map_err(|error| reworded(error, &titles))
    }

    fn job(&self) -> cloister_compute::Job {
        let mut job = cloister_compute::Job::new(self.script.clone());
        job.options = self.options.clone();
        job
    }

    /// The job's program, and the dataset of each input.
    fn check<'a>(&self, all: &'a [Dataset]) -> Result<(Program, Vec<&'a Dataset>), Error> {
        let program =
            self.job().program(self.min_group).map_err(|error| reworded(error, &HashMap::new()))?;
        let find = |(_, input): &(String, String)| {
            let unfit = || Error::NotADataset { input: input.clone() };
            let (provider, name) = input.rsplit_once('/').ok_or_else(unfit)?;
            let provider = cloister_runtime::normalise_name(provider).map_err(|_| unfit())?;
            let found = all.iter().find(|one| one.provider.name == provider && one.name == name);
            let missing = format!(
                "there is no dataset {input} that you may see; `cloister dataset ls` lists those"
            );
            Ok::<_, Error>(found.ok_or(Refusal::not_found(missing))?)
        };
        let datasets = self.inputs.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        if !self.allow_mixed_types {
            check_types(&program, &datasets)?;
        }
        Ok((program, datasets))
    }
}

impl Room {
    /// Asks the providers of a job's inputs to approve it. The script's top level runs here first, with
    /// no data, to catch its mistakes.
    pub async fn propose(&self, job: &NewJob) -> Result<Job, Error> {
        self.check_role(crate::ANALYST)?;
        let all = self.datasets().await?;
        let (program, datasets) = job.check(&all)?;
        let inputs = job.inputs.iter().zip(datasets).map(|((name, _), dataset)| {
            (name.clone(), dataset.provider.name.clone(), dataset.name.clone())
        });
        let mut recipients = job.recipients.clone();
        recipients.extend(recipients.is_empty().then(|| self.party().name.clone()));
        let draft = Draft { program, inputs: inputs.collect(), recipients, runs: job.runs };
        match self.session.call(&Request::Propose(draft.into())).await? {
            Reply::Job(job) => Ok(*job),
            _ => Err(Error::PROTOCOL),
        }
    }
}

/// A script's error, without the temporary files and the flag `--lookup` that an ordinary job's names.
fn reworded(mut error: cloister_compute::Error, titles: &HashMap<String, String>) -> Error {
    if let cloister_compute::Error::Script(failure) = &mut error {
        if let Some((input, _)) = &mut failure.input
            && let Some(title) = titles.get(input)
        {
            input.clone_from(title);
        }
        if failure.message.starts_with("lookup: there is no table") {
            failure.message =
                "a clean room has no lookup tables; write the table into the script, \
                               or have a provider put it and join it as an --input"
                    .into();
        }
    }
    error.into()
}

/// Each provider's file was read by itself, so `1234` can be a number in one and text in another.
fn check_types(program: &Program, datasets: &[&Dataset]) -> Result<(), Error> {
    let named = format!("{}\n{:?}", program.source, program.params).to_lowercase();
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_named = |name: &str| {
        named.match_indices(name).any(|(at, _)| {
            !named[..at].ends_with(is_word) && !named[at + name.len()..].starts_with(is_word)
        })
    };
    let in_lua = |kind| match kind {
        ColumnKind::Integer | ColumnKind::Number => Some("number"),
        ColumnKind::Date | ColumnKind::Text => Some("string"),
        ColumnKind::Bool => Some("boolean"),
        ColumnKind::Any => None,
    };
    let mut seen = HashMap::<String, (&Dataset, ColumnKind)>::new();
    for &dataset in datasets {
        for column in dataset.columns.iter().filter(|column| in_lua(column.kind).is_some()) {
            let name = column.name.to_lowercase();
            let (other, kind) = *seen.entry(name.clone()).or_insert((dataset, column.kind));
            if other.version != dataset.version
                && in_lua(kind) != in_lua(column.kind)
                && is_named(&name)
            {
                let place = |dataset: &Dataset, kind: ColumnKind| {
                    (format!("{}/{}", dataset.provider.name, dataset.name), kind.name())
                };
                let (first, second) = (place(other, kind), place(dataset, column.kind));
                return Err(Error::MixedTypes { column: column.name.clone(), first, second });
            }
        }
    }
    Ok(())
}
