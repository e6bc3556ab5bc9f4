//! An analyst who speaks the protocols itself, and so can ask the clean room and a worker for anything.

use cloister_cleanroom::{CleanRoom, JobId};
use cloister_cleanroom_enclave::protocol::{Reply, Request};
use cloister_client::{Connection, Error, Profile, RefusalKind, Replies};
use cloister_compute::transport::{ChunkReceiver, ChunkSender, ChunkTicket};
use cloister_jobs::{
    chunk::{self, Kind, Label, TaskId, split},
    confined::{CHECK_STAGE, ResultPart},
    custody,
};
use cloister_pubsub::Router;
use cloister_pubsub_enclave::{hiring, protocol::Reply as RouterReply};
use cloister_worker_enclave::{Worker, protocol as worker};

use super::Rig;
use crate::support::wait_until_async;

pub type Chunks = Vec<Vec<u8>>;

/// One start of a job, before any worker is hired.
pub struct Start {
    pub room: Connection<CleanRoom>,
    pub number: chunk::JobId,
    /// Of all inputs, from the store.
    pub splits: Chunks,
    _call: Replies<CleanRoom>,
}

/// A start with one hired worker, which has loaded the script.
pub struct Scheduler {
    pub start: Start,
    pub worker: Connection<Worker>,
    pub hire: u64,
    pub replies: Replies<Worker>,
    pub sender: ChunkSender,
    pub attempt: u32,
    receiver: ChunkReceiver,
    orders: u64,
    _advert: Replies<Router>,
}

/// Advertises a job, and attests the first worker that applies.
pub async fn applicant(
    profile: &Profile,
    job: chunk::JobId,
) -> (Connection<Worker>, Replies<Router>) {
    let router = Connection::<Router>::open(profile).await.unwrap();
    let mut advert = router.start(&hiring::Request::Advertise { job }.into()).unwrap();
    loop {
        if let RouterReply::Hiring(hiring::Reply::Applied { address, .. }) =
            advert.next().await.unwrap().unwrap()
        {
            let worker = Connection::open(&profile.for_instance("worker", &address).unwrap()).await;
            return (worker.unwrap(), advert);
        }
    }
}

pub fn label(chunk: &[u8]) -> Label {
    split(chunk).unwrap().1
}

/// What a step's tasks have put out, by partition.
pub fn partitions(chunks: &Chunks) -> Vec<Chunks> {
    let of =
        |number| chunks.iter().filter(|chunk| label(chunk).partition == number).cloned().collect();
    (0..32).map(of).filter(|chunks: &Chunks| !chunks.is_empty()).collect()
}

impl Start {
    pub async fn new(rig: &Rig, job: JobId) -> Result<Self, Error> {
        Self::by(rig.ann.profile(), job).await
    }

    pub async fn by(analyst: &Profile, job: JobId) -> Result<Self, Error> {
        let room = Connection::<CleanRoom>::open(analyst).await?;
        let mut call = room.start(&Request::Start { job })?;
        let Some(Reply::Started { start, inputs }) = call.next().await? else { panic!("no start") };
        let store = analyst.description().store().unwrap();
        let splits = inputs.into_iter().flat_map(|(id, hashes)| {
            let path =
                move |number| format!("{store}/cleanroom/datasets/{}/{number}", hex::encode(id));
            (0..hashes.len()).map(move |number| std::fs::read(path(number)).unwrap())
        });
        Ok(Self { room, number: start, splits: splits.collect(), _call: call })
    }

    pub async fn ask(&self, request: custody::Request) -> Result<custody::Reply, Error> {
        match self.room.call(&Request::Custody { start: self.number, request }).await? {
            Reply::Custody(reply) => Ok(reply),
            _ => panic!("another reply"),
        }
    }

    pub async fn finish(&self, results: &[Vec<u8>]) -> Result<Reply, Error> {
        let parts = results.chunk_by(|a, b| label(a).task == label(b).task).map(|chunks| {
            let mut part = ResultPart::new(label(&chunks[0]).task);
            chunks.iter().for_each(|chunk| part.add(chunk));
            part
        });
        let finish = Request::Finish { start: self.number, parts: parts.collect(), objects: 0 };
        self.room.call(&finish).await
    }

    /// Takes a worker's offer to the clean room, once the worker is free.
    pub async fn admit(&self, worker: &Connection<Worker>) -> Result<worker::Request, Error> {
        let mut offer = None;
        wait_until_async("the worker makes an offer", async || {
            match worker.call(&worker::Request::Offer { job: self.number }).await {
                Ok(worker::Reply::Offered(made)) => offer = Some(made),
                Err(Error::Refused(busy)) if busy.kind() == RefusalKind::Unavailable => {}
                _ => panic!("no offer"),
            }
            offer.is_some()
        })
        .await;
        match self.ask(custody::Request::Admit(offer.unwrap())).await? {
            custody::Reply::Handover(handover) => Ok(worker::Request::HireConfined(handover)),
            _ => panic!("no handover"),
        }
    }
}

impl Scheduler {
    pub async fn new(rig: &Rig, job: JobId) -> Self {
        let start = Start::new(rig, job).await.unwrap();
        let (worker, _advert) = applicant(rig.ann.profile(), start.number).await;
        let mut replies = worker.start(&start.admit(&worker).await.unwrap()).unwrap();
        let Some(worker::Reply::Hired { hire, access }) = replies.next().await.unwrap() else {
            panic!("not hired")
        };
        let (sender, receiver) = ChunkTicket::new("127.0.0.1", &access, 0).connect().await.unwrap();
        let mut this =
            Self { start, worker, hire, replies, sender, attempt: 0, receiver, orders: 0, _advert };
        this.work(CHECK_STAGE, 0, &[]).await.unwrap();
        this
    }

    /// Asks the clean room for the worker's next order.
    pub async fn order(
        &mut self,
        stage: u32,
        number: u64,
        inputs: &[Vec<u8>],
    ) -> Result<Vec<u8>, Error> {
        self.attempt += 1;
        let (task, turn) =
            (TaskId { stage, number, attempt: self.attempt }, (self.hire, self.orders));
        let inputs = inputs.iter().map(|chunk| label(chunk)).collect();
        match self.start.ask(custody::Request::Order { task, turn, inputs }).await? {
            custody::Reply::Order(order) => Ok(order.into_vec()),
            _ => panic!("no order"),
        }
    }

    /// Has a share done, and gives its outputs and its receipt, which it has not handed in.
    pub async fn work_unseen(
        &mut self,
        stage: u32,
        number: u64,
        inputs: &[Vec<u8>],
    ) -> Result<(Chunks, Vec<u8>), Error> {
        let order = self.order(stage, number, inputs).await?;
        Ok(self.carry(&order, inputs).await)
    }

    /// Takes an order to the worker, and gives the outputs and the receipt.
    pub async fn carry(&mut self, order: &[u8], inputs: &[Vec<u8>]) -> (Chunks, Vec<u8>) {
        self.orders += 1;
        for chunk in [order].into_iter().chain(inputs.iter().map(Vec::as_slice)) {
            self.sender.send(chunk).await.unwrap();
        }
        let mut outputs = Vec::new();
        loop {
            match self.receiver.receive().await.unwrap() {
                chunk if label(&chunk).kind == Kind::Receipt => return (outputs, chunk),
                chunk => outputs.push(chunk),
            }
        }
    }

    pub async fn work(
        &mut self,
        stage: u32,
        number: u64,
        inputs: &[Vec<u8>],
    ) -> Result<Chunks, Error> {
        let (outputs, receipt) = self.work_unseen(stage, number, inputs).await?;
        let reply = self.start.ask(custody::Request::Receipt(receipt.into())).await?;
        assert!(matches!(reply, custody::Reply::Counted { .. }));
        Ok(outputs)
    }

    /// Has all these shares of a step done, as an honest analyst would.
    pub async fn step(&mut self, stage: u32, shares: Vec<Chunks>) -> Chunks {
        let mut outputs = Vec::new();
        for (number, inputs) in (0..).zip(shares) {
            outputs.extend(self.work(stage, number, &inputs).await.unwrap());
        }
        outputs
    }

    pub async fn map(&mut self) -> Chunks {
        self.step(0, self.start.splits.iter().map(|split| vec![split.clone()]).collect()).await
    }

    /// Why the worker has ended the hire.
    pub async fn dismissal(&mut self) -> Error {
        loop {
            if let Err(error) = self.replies.next().await {
                return error;
            }
        }
    }
}
