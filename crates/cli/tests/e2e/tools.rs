//! The commands that need no zone: `demo`, `params`, `kem` and `bench`.

use serde_json::Value;
use veilbus_testkit::{Ended, Running, Zone, files_under, noise};

fn run(words: &str) -> Ended {
    Zone::empty().run("unused", words)
}

#[track_caller]
fn has_figures(object: &Value, names: &str) {
    for name in names.split_whitespace() {
        assert!(object[name].as_f64().is_some_and(|figure| figure > 0.0), "no {name} in {object}");
    }
}

#[test]
fn the_demo_carries_a_file() {
    let zone = Zone::empty();
    zone.write("scan.dcm", noise(1 << 20));
    zone.run("unused", "demo scan.dcm").exits(0, "arrived, identical");
    zone.run("unused", "demo absent.dcm").exits(2, "absent.dcm");
    assert_eq!(files_under(&zone.path("")).len(), 1);
}

#[test]
fn the_demo_of_zones_restarts_every_broker() {
    let ended = run("demo --zones").exits(0, "have all 200 messages");
    assert_eq!(ended.stderr.matches("Restarted ").count(), 4);
}

#[test]
fn params_prints_a_set_or_names_the_demand_that_fails() {
    let default = run("params --json").ok().json();
    assert!(default["fit_for_topics"] == true && default["bytes"]["delivered"].as_u64().unwrap() <= 5500);
    assert_eq!([&default["block_size"], &default["bytes"]["fresh"]], [635, 21_774]);
    assert_eq!(run("params --hops 13 --json").ok().json()["bytes"]["fresh"], 21_774);
    for (level, ml_kem) in [(128, 406), (192, 624), (256, 874)] {
        let set = run(&format!("params --security {level} --hops 13 --tau 2^50 --json")).ok().json();
        assert!(set["block_size"].as_u64().unwrap() >= ml_kem, "{set}");
    }
    let paper = run("params --paper --hops 3 --json").ok().json();
    assert!(paper["block_size"] == 363 && paper["fit_for_topics"] == false);
    run("params --tau 2^51").exits(2, "--tau");
    let stronger = run("params --security 256 --hops 3 --tau 2^20 --nu 64 --json").ok().json();
    assert_eq!(
        [&stronger["security"], &stronger["hops"], &stronger["tau"], &stronger["nu"]],
        [256, 3, 1 << 20, 64]
    );
    assert!(stronger["degree"].as_u64() > default["degree"].as_u64());
    for weak in ["--mode cpa", "--preset enterprise", "--preset embedded", "--preset embedded-32-bit"] {
        assert!(run(&format!("params {weak}")).ok().lines().concat().contains("weak"), "{weak}");
    }
    run("params --hops 1000").exits(2, "--hops");
    run("params --payload 100000000").exits(2, "--payload");
    run("params --plaintext-modulus 1").exits(2, "--plaintext-modulus");
}

#[test]
fn kem_round_trips_rejects_and_refuses() {
    let seed = "07".repeat(32);
    let message = "A5".repeat(32);
    for (set, bytes) in
        [("nev-512", 615), ("nev-1024", 1229), ("nev-prime-512", 615), ("nev-prime-1024", 1229)]
    {
        let kem = |words: String| run(&format!("kem {words} --set {set}"));
        let text = |object: &Value, name: &str| object[name].as_str().unwrap().to_owned();
        let pk = text(&kem(format!("keygen --seed {seed}")).ok().json(), "pk");
        let sent = kem(format!("encaps --pk {pk} --message {message}")).ok().json();
        let ct = text(&sent, "ct");
        assert_eq!([pk.len(), ct.len()], [2 * bytes; 2]);
        assert_eq!(kem(format!("decaps --seed {seed} --ct {ct}")).ok().json()["key"], sent["key"]);
        assert_ne!(kem(format!("decaps --seed {message} --ct {ct}")).ok().json()["key"], sent["key"]);
        kem(format!("decaps --seed {seed} --ct {}", &ct[2..])).exits(2, "--ct");
        kem(format!("encaps --pk {} --message {message}", "ff".repeat(bytes))).exits(2, "--pk");
        kem("keygen --seed 07".into()).exits(2, "32 bytes");
    }
}

#[test]
fn the_benchmarks_print_their_figures() {
    for options in ["", "--hops 3", "--paper", "--mode cpa", "--mode fixed-noise"] {
        let pre = run(&format!("bench pre --json --time 1ms {options}")).ok().json();
        has_figures(
            &pre,
            "keygen_us rekeygen_us encrypt_us reencrypt_us decrypt_us fanout_us delivered_bytes capsule_bytes rekey_bytes",
        );
        assert!(pre["backend"].is_string());
    }
    run("bench pre --hops 17").exits(2, "--hops must be from 1 to 16");
    let nev = run("bench nev --json --round-trips 1000").ok().json();
    has_figures(&nev, "nev_prime_512_us ml_kem_512_us nev_prime_1024_us ml_kem_1024_us round_trips_agreed");
    let small = "--messages 1000 --file-size 2MiB --subscribers 3 --payload 20KB --replicas 1";
    let bus =
        run(&format!("bench bus --json {small} --nats-server {}", veilbus_testkit::nats::PROGRAM.display()))
            .ok()
            .json();
    has_figures(&bus, "cluster_to_jetstream crowd_cut_off_ms crowd_rekey_ms cluster_crowd_rekey_ms");
    assert_eq!(bus["sweep"].as_array().unwrap().len(), 24);
    has_figures(&bus["sweep"][0], "publish_mb_per_s subscribe_mb_per_s");
    has_figures(
        &bus,
        "publish_128b_per_s consume_128b_per_s publish_16kib_per_s lone_ack_us file_read_mb_per_s",
    );
    let zones = run("bench zones --json --messages 1000 --rounds 1").ok().json();
    has_figures(&zones, "single_128b_per_s linked_128b_per_s linked_to_single linked_latency_us");
    let turns = run("bench interleaved --json --publishers 3 --combinations 2 --messages 10").ok().json();
    assert!(
        [0, 1].iter().all(|&case| (20.0..1000.0).contains(&turns[case]["reader_bytes"].as_f64().unwrap()))
    );
    let network = run("bench network --json --only transfers --payload 1KB --kbit-per-s 10000 --delay 1ms");
    has_figures(&network.ok().json(), "put_to_ideal get_extra_bytes group_to_ideal connections_max");
    let small = format!(
        "--readings 3 --publishers 2 --replicas 1 --nats-server {}",
        veilbus_testkit::nats::PROGRAM.display()
    );
    let aggregate = run(&format!("bench aggregate --json {small}")).ok().json();
    has_figures(&aggregate, "sums_per_s variance_table_per_s cluster_variance_per_s sums_reading_bytes");
    has_figures(&aggregate["operations"]["multiply_us"], "median");
}

#[test]
fn the_benchmark_of_the_log_runs_every_part() {
    let small = "--data 2MB --message-size 1KiB --readers 2 --publishers 3 --time 50ms";
    let log = run(&format!("bench log --json {small}")).ok().json();
    has_figures(&log["throughput"], "publish_per_s consume_per_s broker_peak_mb");
    has_figures(&log["lone"], "median_us");
    for part in ["bulk", "delete", "expire"] {
        has_figures(&log[part], "samples alone_median_us alone_worst_us median_us worst_us");
    }
    has_figures(&log["one-topic"], "publish_per_s median_us");
    has_figures(&log["many-topics"], "publish_per_s median_us");
    has_figures(&log["recovery"], "small_log_ms large_log_ms");
    has_figures(&log["idle"], "broker_resident_mb broker_disk_mb");
    let table = run("bench log --only lone --time 1ms").ok().lines();
    assert!(table.len() == 3 && table[1].starts_with("lone  median_us"), "{table:?}");
    run("bench log --message-size 7").exits(2, "from 8B to 256KiB");
}

#[test]
fn every_row_of_the_papers_runs_and_decrypts() {
    let rows = run("bench papers --json --time 1ms").ok().json();
    let mut tables: Vec<_> =
        rows.as_array().unwrap().iter().map(|row| row["table"].as_str().unwrap()).collect();
    tables.dedup();
    assert_eq!(tables.len(), 7, "{tables:?}");
    rows.as_array()
        .unwrap()
        .iter()
        .for_each(|row| has_figures(row, "encrypt_us reencrypt_us decrypt_us ciphertext_bytes"));
}

#[test]
fn the_abe_benchmark_reports_every_figure_and_a_missing_gpu() {
    let zone = Zone::empty();
    let figures = zone.run("none", "bench abe --json --time 1ms --attributes 2").ok().json();
    assert_eq!([&figures["capsule_bytes"], &figures["delivered_bytes"]], [626_180, 36_100]);
    assert!(figures["circuit_device"].as_str().unwrap().starts_with("CPU"));
    assert!(
        ["encrypt_ms", "evaluate_and_decrypt_ms", "ring_product_us"]
            .iter()
            .all(|name| figures[name].is_number())
    );
    assert_eq!(
        [&figures["trees"][0]["titan_xp_fixed_ms"], &figures["trees"][1]["titan_xp_fixed_ms"]],
        [0.19, 0.23]
    );
    let table =
        zone.run("none", "bench abe --time 1ms --attributes 4 --digits 8 --modulus prime").ok().lines();
    assert!(table.last().unwrap().starts_with("4           prime"), "{table:?}");
    zone.run("none", "bench abe --attributes 3").exits(2, "2, 4, 8");
    let mut hidden = zone.command("none", "bench abe --device cuda");
    Running::start(hidden.env("CUDA_VISIBLE_DEVICES", "")).finish().exits(1, "GPU").says("--device cpu");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let zone = Zone::empty();
    zone.write("completions", zone.run("none", "completions bash").ok().stdout);
    let ask = "source completions; COMP_WORDS=(veilbus topic cre); COMP_CWORD=2; _veilbus veilbus cre topic; echo $COMPREPLY";
    let mut bash = std::process::Command::new("bash");
    assert_eq!(
        Running::start(bash.args(["-c", ask]).current_dir(zone.path(""))).finish().ok().lines(),
        ["create"]
    );
    zone.run("none", "man pages").ok();
    let page = String::from_utf8(zone.read("pages/veilbus-topic-create.1")).unwrap();
    assert!(page.contains(".TH") && page.contains("veilbus topic create vitals"), "{page}");
}
