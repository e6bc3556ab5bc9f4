//! Carries an enclave's questions to its witness. A lying host replays earlier questions and answers.

use std::rc::Rc;

use cloister_boundary::Event;
use cloister_client::{Backoff, Profile, Session};
use cloister_witness_enclave::{
    Witness,
    protocol::{Reply, Request},
};
use serde_bytes::{ByteBuf, Bytes};
use tokio::{sync::mpsc, time::Duration};

use crate::{
    events::Events,
    machine::{Condition, Machine, Stop},
    run::{chance, pick, reach},
    storing::Storage,
};

pub async fn relay(
    profile: Profile,
    machine: Rc<Machine>,
    storage: Rc<Storage>,
    mut questions: mpsc::UnboundedReceiver<ByteBuf>,
    events: Events,
) -> Result<(), Stop> {
    let (witness, mut earlier) =
        (Session::<Witness>::new(&profile), Vec::<(Request, ByteBuf)>::new());
    while let Some(question) = questions.recv().await {
        let question = Request::Ask(question);
        let length = storage.store().disk.borrow().head().position;
        let fitting = machine.statements.borrow().get(&length).cloned();
        let statement = if let Some(old) = fitting.filter(|_| machine.is(Condition::Replaying)) {
            machine.delay().await;
            old.into()
        } else if !earlier.is_empty() && machine.strikes(Condition::Lying) {
            let (old_question, old_statement) =
                if chance(50) { pick(&earlier) } else { &earlier[earlier.len() - 1] };
            if chance(50) {
                reach("fault: a witness's statement replayed");
                old_statement.clone()
            } else {
                reach("fault: a question to the witness replayed");
                ask(&witness, &machine, old_question).await?;
                ask(&witness, &machine, &question).await?
            }
        } else {
            let statement = ask(&witness, &machine, &question).await?;
            machine.statements.borrow_mut().entry(length).or_insert(statement.to_vec());
            statement
        };
        machine.step()?;
        earlier.push((question, statement.clone()));
        events.write(move |batch| {
            batch.push(&Event::Witnessed { statement: Bytes::new(&statement) })
        });
    }
    Ok(())
}

async fn ask(
    witness: &Session<Witness>,
    machine: &Machine,
    question: &Request,
) -> Result<ByteBuf, Stop> {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    loop {
        machine.wait_out(Condition::CutOffFromWitness).await;
        match witness.call_idempotent(question).await {
            Ok(Reply::Statement(statement)) => return Ok(statement),
            Err(error) if error.is_transient() => _ = backoff.wait().await,
            Err(error) => return Err(Stop::HostFailed(format!("the witness refuses: {error}"))),
        }
    }
}
