//! Runs the workloads of `veilbus bench bus` on a fresh NATS server, and prints the same JSON fields.
//!
//! Usage: `veilbus-bench-jetstream ADDR MESSAGES IN_FLIGHT`.

use std::{collections::VecDeque, time::Instant};

use async_nats::{
    Error,
    jetstream::{self, Context, consumer::pull::OrderedConfig, stream},
};
use bytes::Bytes;
use futures_util::TryStreamExt;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [address, messages, in_flight] = &args[..] else { return Err("give ADDR MESSAGES IN_FLIGHT".into()) };
    let (messages, in_flight): (usize, usize) = (messages.parse()?, in_flight.parse()?);
    let context = jetstream::new(async_nats::connect(address).await?);
    let create =
        |name: &str| context.create_stream(stream::Config { name: name.into(), ..Default::default() });

    print!(r#"{{"in_flight":{in_flight}"#);
    for (name, bytes, count) in [("128b", 128, messages), ("16kib", 16 << 10, messages.div_ceil(25))] {
        let (stream, payload) = (create(name).await?, Bytes::from(vec![7; bytes]));
        let rate = |started: Instant| (count as f64 / started.elapsed().as_secs_f64()) as u64;
        let started = Instant::now();
        publish(&context, name, &payload, count, in_flight).await?;
        print!(r#","publish_{name}_per_s":{}"#, rate(started));

        let started = Instant::now();
        let mut delivered = stream.create_consumer(OrderedConfig::default()).await?.messages().await?;
        for _ in 0..count {
            if delivered.try_next().await?.is_none_or(|message| message.payload != payload) {
                return Err("a message did not arrive intact".into());
            }
        }
        print!(r#","consume_{name}_per_s":{}"#, rate(started));
    }

    create("lone").await?;
    let (payload, mut samples) = (Bytes::from(vec![7; 128]), Vec::new());
    for _ in 0..messages.div_ceil(250) {
        let started = Instant::now();
        publish(&context, "lone", &payload, 1, 1).await?;
        samples.push(started.elapsed());
    }
    samples.sort_unstable();
    println!(r#","lone_ack_us":{:.2}}}"#, samples[samples.len() / 2].as_secs_f64() * 1e6);
    Ok(())
}

async fn publish(
    context: &Context,
    subject: &'static str,
    payload: &Bytes,
    count: usize,
    in_flight: usize,
) -> Result<(), Error> {
    let mut waiting = VecDeque::with_capacity(in_flight);
    for _ in 0..count {
        waiting.push_back(context.publish(subject, payload.clone()).await?);
        if waiting.len() == in_flight {
            waiting.pop_front().expect("the window is full").await?;
        }
    }
    for acknowledgement in waiting {
        acknowledgement.await?;
    }
    Ok(())
}
