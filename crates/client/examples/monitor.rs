//! Follows a topic, and carries on after a restart where it stopped.
//!
//! `cargo run --example monitor -- HOME TOPIC`

use veilbus_client::{Client, Event, SubscribeOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, home, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: monitor HOME TOPIC".into());
    };
    let mut subscription =
        Client::open(home)?.subscribe(topic, SubscribeOptions::new().durable("monitor")).await?;
    while let Some(first) = subscription.next().await? {
        let mut ready = Some(first);
        while let Some(event) = ready {
            match event {
                Event::Message(message) => match message.inline() {
                    Some(payload) => {
                        println!("{} {}: {}", message.seq(), message.publisher(), payload.escape_ascii())
                    }
                    None => println!("{} {}: {} bytes", message.seq(), message.publisher(), message.size()),
                },
                other => eprintln!("{other:?}"),
            }
            ready = subscription.next_ready();
        }
        // An acknowledgement is a write to disk, so one covers all that arrived together.
        subscription.acknowledge()?;
    }
    Ok(())
}
