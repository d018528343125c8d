//! Tail probabilities of the two base distributions. A sample is the number of entries above a
//! uniform draw.

/// Entry `k` is `2^31 · P(|x| > k)`, rounded, for the discrete Gaussian of parameter 3.19.
pub(super) const ERROR_TAILS: [u32; 20] = [
    1_878_918_750,
    1_367_542_801,
    926_253_434,
    581_086_856,
    336_374_376,
    179_118_959,
    87_522_811,
    39_164_522,
    16_023_275,
    5_985_796,
    2_039_545,
    633_280,
    179_055,
    46_072,
    10_782,
    2_294,
    444,
    78,
    12,
    2,
];

/// Entry `k` is `2^128 · P(y > k)`, rounded, where `y ≥ 0` has weight `exp(−y² / 32)`.
pub(super) const HALF_GAUSSIAN_TAILS: [u128; 52] = [
    0xd191_03be_1a94_85d0_2e58_c3b6_aece_eca5,
    0xa48f_c0da_4ccb_39f0_2ce6_ee15_99c0_b2e9,
    0x7b95_868a_8d56_f83f_5855_f23e_26e7_e44d,
    0x5888_c21b_e5a3_6753_3182_c37c_26d1_af6f,
    0x3c5e_efe9_4826_34a1_a8c9_c433_5ead_f2dd,
    0x271c_adbd_a987_8294_0684_fbd4_a06a_298a,
    0x1809_8a1f_6d44_5bad_3628_6d1f_8931_2cf8,
    0x0dfe_cc75_5995_75d4_b5e3_52e4_b369_7aaf,
    0x07b6_11f4_3110_c400_9ff9_38f3_7275_1f12,
    0x0404_58f0_35a1_ac56_62f0_3de4_354b_5e40,
    0x01fa_11d9_ac06_ca31_b0b7_7ee2_6b1e_d628,
    0x00eb_1d9a_1b67_7631_a1b8_5185_c5ab_d2cb,
    0x0067_102a_d078_1517_0e03_a9bc_8d22_169b,
    0x002a_9ae9_5245_8f77_55d5_42fd_83cb_4bea,
    0x0010_9a3a_0431_fdff_7721_7acf_f905_4f14,
    0x0006_18ae_cf0c_96bc_21d0_1795_89c3_7e94,
    0x0002_1bd8_e048_b883_b3f5_996d_e95a_a8ff,
    0x0000_afdb_648e_2306_428c_20a9_15bf_4d27,
    0x0000_35ef_8168_cefa_6f33_f052_60ba_6e38,
    0x0000_0f92_3fda_0577_5ba3_4c4c_b5c1_b0cd,
    0x0000_043b_1777_7e2d_0cbd_20c1_b065_4508,
    0x0000_0114_e9f3_b3a6_1589_925b_bab0_2e93,
    0x0000_0042_9c1d_fc78_f33a_1597_9fed_ca8f,
    0x0000_000f_1296_9ac8_ed81_9519_7061_e7b2,
    0x0000_0003_3543_f7c1_3966_3521_e8c3_3e10,
    0x0000_0000_a465_fc0a_a401_885f_8321_4cdf,
    0x0000_0000_1ef2_9e39_d7cf_e556_742a_c493,
    0x0000_0000_057a_6cec_2e41_a146_9134_eef0,
    0x0000_0000_00e9_6b5b_61d1_4750_517c_dc51,
    0x0000_0000_0024_86cf_bf2b_0cde_297a_0103,
    0x0000_0000_0005_5fa7_81b8_8295_5b00_7836,
    0x0000_0000_0000_be40_c6c9_45bc_3969_b7f3,
    0x0000_0000_0000_18bb_e299_3a4d_ffd5_6108,
    0x0000_0000_0000_0305_c578_5c30_e47c_3d9d,
    0x0000_0000_0000_0058_e09b_2a8a_f929_dced,
    0x0000_0000_0000_0009_985a_9b78_7d7d_0ad7,
    0x0000_0000_0000_0000_f93d_28b6_d8bb_9f99,
    0x0000_0000_0000_0000_17c4_9591_f227_4c89,
    0x0000_0000_0000_0000_0221_4f13_8457_6a73,
    0x0000_0000_0000_0000_002d_ed96_1998_9b2c,
    0x0000_0000_0000_0000_0003_a29b_4e10_e7f4,
    0x0000_0000_0000_0000_0000_4537_ac8c_a699,
    0x0000_0000_0000_0000_0000_04d6_80c2_9b08,
    0x0000_0000_0000_0000_0000_0051_57d7_f2d4,
    0x0000_0000_0000_0000_0000_0005_052a_31d5,
    0x0000_0000_0000_0000_0000_0000_4a87_5255,
    0x0000_0000_0000_0000_0000_0000_040f_a5ab,
    0x0000_0000_0000_0000_0000_0000_0035_3b07,
    0x0000_0000_0000_0000_0000_0000_0002_8f93,
    0x0000_0000_0000_0000_0000_0000_0000_1da2,
    0x0000_0000_0000_0000_0000_0000_0000_0142,
    0x0000_0000_0000_0000_0000_0000_0000_000d,
];

#[cfg(test)]
mod tests {
    use super::*;

    fn tail(deviation: f64, from: usize) -> f64 {
        (from..200).rev().map(|x| (-0.5 * (x as f64 / deviation).powi(2)).exp()).sum()
    }

    #[test]
    fn the_tables_follow_their_formulas_to_the_end() {
        for (k, &entry) in ERROR_TAILS.iter().chain(&[0]).enumerate() {
            let exact = 2f64.powi(32) * tail(3.19, k + 1) / (2.0 * tail(3.19, 0) - 1.0);
            assert_eq!(f64::from(entry), exact.round(), "error entry {k}");
        }
        for (k, &entry) in HALF_GAUSSIAN_TAILS.iter().chain(&[0]).enumerate() {
            let exact = 2f64.powi(128) * tail(4.0, k + 1) / tail(4.0, 0);
            assert!((entry as f64 - exact).abs() <= 0.5 + exact * 1e-13, "half-Gaussian entry {k}");
        }
    }
}
