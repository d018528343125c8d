//! Publishes a thousand readings as fast as the broker stores them.
//!
//! `cargo run --example sensor -- HOME TOPIC`

use veilbus_client::{Client, Labels, PublishOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, home, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: sensor HOME TOPIC".into());
    };
    let publisher = Client::open(home)?.publisher(topic, PublishOptions::new()).await?;
    let labels = Labels::new().subject("icu/bed-3/pulse").header("unit", "bpm");
    for reading in 0..1000 {
        // `send` only queues, so readings share batches; `publish` would wait for each.
        publisher.send(format!("{}", 60 + reading % 40).as_bytes(), &labels).await?;
    }
    publisher.flush().await?;
    println!("1000 readings are on the broker's disk");
    Ok(())
}
