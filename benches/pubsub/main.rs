//! The speed of pub/sub, beside its baselines. `cargo bench --bench pubsub -- SECTION...` runs a part.

mod aspe;
mod atree;
mod clients;
mod matching;
mod mqtt;
mod mqtt_client;
mod nats;
mod paths;
mod quotes;
#[path = "../report.rs"]
mod report;
mod scan;
mod sockets;
#[path = "../../tests/system/mqtt/wire.rs"]
mod wire;
mod workload;

fn main() {
    let timed = ["overhead", "workloads", "baselines", "a-tree", "scale", "paths"];
    let others = [
        "sockets",
        "backlog",
        "latency",
        "mqtt-qos0",
        "mqtt-qos1",
        "mqtt-subscriptions",
        "mqtt-latency",
    ];
    report::run_with_criterion(&timed, &others, |section, targets| match section {
        "overhead" => matching::overhead(),
        "workloads" => matching::workloads(&quotes::load(), targets),
        "baselines" => matching::baselines(&quotes::load(), targets),
        "a-tree" => matching::a_tree(&quotes::load(), targets),
        "scale" => matching::scale(&quotes::load(), targets),
        "paths" => paths::run(targets),
        "backlog" => sockets::backlog(targets),
        "mqtt-qos0" => mqtt::throughput(0, targets),
        "mqtt-qos1" => mqtt::throughput(1, targets),
        "mqtt-subscriptions" => mqtt::subscriptions(targets),
        "mqtt-latency" => mqtt::latency(),
        "latency" => sockets::latency(),
        _ => sockets::live(targets),
    });
}
