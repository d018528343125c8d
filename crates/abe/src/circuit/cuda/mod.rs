//! The machine that uses an NVIDIA GPU. `kernels.cu` describes each kernel's grid and layout.

mod compile;
mod transfer;

use std::{fmt, sync::Arc};

pub use compile::compile_kernels;
use cudarc::{
    driver::{
        CudaContext, CudaFunction, CudaSlice, CudaStream, CudaView, DriverError, LaunchArgs, LaunchConfig,
        PushKernelArg, result, sys,
    },
    nvrtc::Ptx,
};

use self::transfer::Transfers;
use super::{
    Params, PublicKey, Row,
    machine::{Machine, Sum},
};
use crate::{
    Error,
    wide::{Basis, Element},
};

type Buffer = CudaSlice<u32>;

/// `FLAT` in the kernels.
const FLAT: usize = 256;
const NULL: &u64 = &0;

pub(super) struct Gpu {
    params: Params,
    name: String,
    stream: Arc<CudaStream>,
    kernels: Kernels,
    /// The blocks of `accumulate_one` and of `accumulate_two` that the card runs at a time.
    resident: [usize; 2],
    gate_basis: Tables,
    full_basis: Tables,
    public: Vec<Arc<Buffer>>,
    transfers: Transfers,
}

struct Kernels {
    transform: CudaFunction,
    scale: CudaFunction,
    split: CudaFunction,
    accumulate: [CudaFunction; 2],
    gather: CudaFunction,
    combine: CudaFunction,
    draw_errors: CudaFunction,
}

struct Tables {
    primes: usize,
    limbs: Buffer,
    twiddles: CudaSlice<u64>,
}

impl From<DriverError> for Error {
    fn from(cause: DriverError) -> Self {
        let text = cause.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
        Self::Device(format!("cannot use the GPU: {text} ({:?})", cause.0))
    }
}

/// Queues a kernel with these arguments.
macro_rules! launch {
    ($gpu:expr, $kernel:expr, $shape:expr, $($argument:expr),+) => {
        run($gpu.stream.launch_builder(&$kernel)$(.arg($argument))+, $shape)
    };
}

fn run(launch: &mut LaunchArgs, (grid, threads): ([usize; 3], usize)) -> Result<(), Error> {
    let (grid_dim, block_dim) = (grid.map(|size| size as u32).into(), (threads as u32, 1, 1));
    // SAFETY: each caller passes the kernel's parameters, with buffers of the sizes that its grid covers.
    Ok(unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }.map(drop)?)
}

impl Gpu {
    pub(super) fn new(public: &PublicKey) -> Result<Self, Error> {
        // SAFETY: this loads NVIDIA's library, whose initialisers ask nothing of the caller.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device(
                "there is no CUDA GPU: NVIDIA's driver, libcuda, is not installed".into(),
            ));
        }
        let (context, params) = (CudaContext::new(0)?, public.params.clone());
        let (major, minor) = context.compute_capability()?;
        let module = context
            .load_module(Ptx::from_binary(compile_kernels(&params, &format!("sm_{major}{minor}"))?.0))?;
        let kernels = Kernels {
            transform: module.load_function("transform")?,
            scale: module.load_function("scale")?,
            split: module.load_function("split")?,
            accumulate: [module.load_function("accumulate_one")?, module.load_function("accumulate_two")?],
            gather: module.load_function("gather")?,
            combine: module.load_function("combine")?,
            draw_errors: module.load_function("draw_errors")?,
        };
        keep_freed_memory(&context)?;
        let processors =
            context.attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let resident = |kernel: &CudaFunction| {
            let each = kernel.occupancy_max_active_blocks_per_multiprocessor(
                params.spec().degree as u32 / 16,
                0,
                None,
            );
            each.map(|each| (each as usize * processors as usize).max(1))
        };
        let (stream, gadget) = (context.new_stream()?, &params.0.lattice.gadget);
        let tables = |basis: &Basis| {
            let (limbs, twiddles) = (compile::limbs(basis, gadget), compile::twiddles(basis));
            let (limbs, twiddles) = (stream.clone_htod(&limbs)?, stream.clone_htod(&twiddles)?);
            Ok::<_, Error>(Tables { primes: basis.ring.limbs(), limbs, twiddles })
        };
        let transfers = Transfers::new(context.new_stream()?, params.shape().len());
        let rows = (0..params.spec().attributes + 2).map(|index| transfers.upload(&public.row(index)));
        Ok(Self {
            name: context.name()?,
            resident: [resident(&kernels.accumulate[0])?, resident(&kernels.accumulate[1])?],
            gate_basis: tables(&params.0.gate_basis)?,
            full_basis: tables(&params.0.lattice.basis)?,
            public: rows.collect::<Result<_, _>>()?,
            transfers,
            params,
            stream,
            kernels,
        })
    }

    /// Room for this many polynomials of one word a coefficient.
    fn buffer(&self, polys: usize) -> Result<Buffer, Error> {
        // SAFETY: every buffer is the output of a kernel, which fills it, before it is read.
        Ok(unsafe { self.stream.alloc(polys * self.params.spec().degree) }?)
    }

    /// A block for each element and prime.
    fn transforming(&self, elements: usize, basis: &Tables) -> ([usize; 3], usize) {
        ([elements, basis.primes, 1], self.params.spec().degree / 16)
    }

    /// A thread for each coefficient.
    fn flat(&self, elements: usize) -> ([usize; 3], usize) {
        ([elements, self.params.spec().degree / FLAT, 1], FLAT)
    }

    /// Transforms the first elements of a row into `out`, from the element at `offset` on.
    fn transform(
        &self,
        basis: &Tables,
        row: &Buffer,
        count: usize,
        out: &mut Buffer,
        offset: usize,
    ) -> Result<(), Error> {
        let mut out = out.slice_mut(offset * basis.primes * self.params.spec().degree..);
        let shape = self.transforming(count, basis);
        launch!(self, self.kernels.transform, shape, &basis.limbs, &basis.twiddles, &mut out, row)
    }

    /// Multiplies a row by one transformed factor, or by one for each entry.
    fn scale(&self, row: &Buffer, factors: &Buffer, has_gadget: bool, out: &mut Buffer) -> Result<(), Error> {
        let (basis, count) = (&self.full_basis, row.len() / self.params.shape().len());
        let (stride, has_gadget) = (i64::from(factors.len() == out.len()), i64::from(has_gadget));
        let (kernel, shape) = (&self.kernels.scale, self.transforming(count, basis));
        launch!(self, kernel, shape, &basis.limbs, &basis.twiddles, out, row, factors, &stride, &has_gadget)
    }

    fn combine(
        &self,
        (basis, count): (&Tables, usize),
        residues: Option<&Buffer>,
        terms: &[(i64, Arc<Buffer>)],
        errors: Option<&Buffer>,
    ) -> Result<Buffer, Error> {
        let (mut out, primes) = (self.buffer(count * self.params.shape().words.len())?, basis.primes as i64);
        let mut launch = self.stream.launch_builder(&self.kernels.combine);
        launch.arg(&basis.limbs).arg(&primes).arg(&mut out);
        optional(&mut launch, residues);
        for term in [terms.first(), terms.get(1)] {
            optional(&mut launch, term.map(|(_, row)| &**row));
            launch.arg(term.map_or(&0, |(weight, _)| weight));
        }
        optional(&mut launch, errors);
        run(&mut launch, self.flat(count))?;
        Ok(out)
    }

    /// `factor·G⁻¹(left)` for each factor, transformed, and the number of shares that each comes in.
    fn products(&self, left: &Buffer, factors: &[&Buffer]) -> Result<(Buffer, usize), Error> {
        let (basis, gadget, len) =
            (&self.gate_basis, &self.params.0.lattice.gadget, self.params.spec().row_len());
        let mut digits = self.buffer(len * gadget.count.div_ceil(compile::fields(gadget)))?;
        launch!(self, self.kernels.split, self.flat(len), &mut digits, left)?;
        let mut values = self.buffer(factors.len() * gadget.count * basis.primes)?;
        for (index, factor) in factors.iter().enumerate() {
            self.transform(basis, factor, gadget.count, &mut values, index * gadget.count)?;
        }
        // Enough shares to fill the card's last wave of blocks; each costs about one digit more.
        let waves = |shares: usize| (len * basis.primes * shares).div_ceil(self.resident[factors.len() - 1]);
        let cost = |&shares: &usize| waves(shares) * (gadget.count.div_ceil(shares) + 1);
        let shares = (1..=gadget.count).min_by_key(cost).unwrap_or(1);
        let mut sums = self.buffer(factors.len() * shares * len * basis.primes)?;
        let (kernel, threads) =
            (&self.kernels.accumulate[factors.len() - 1], self.transforming(len, basis).1);
        let shape = ([len, basis.primes, shares], threads);
        launch!(self, kernel, shape, &basis.limbs, &basis.twiddles, &mut sums, &digits, &values)?;
        Ok((sums, shares))
    }

    fn gather(&self, sums: &CudaView<u32>, shares: usize, sign: i64) -> Result<Buffer, Error> {
        let (basis, len, shares) = (&self.gate_basis, self.params.spec().row_len(), shares as i64);
        let (mut out, shape) = (self.buffer(len * basis.primes)?, self.transforming(len, basis));
        launch!(
            self,
            self.kernels.gather,
            shape,
            &basis.limbs,
            &basis.twiddles,
            &mut out,
            sums,
            &shares,
            &sign
        )?;
        Ok(out)
    }
}

impl Machine for Gpu {
    type Held = Arc<Buffer>;

    fn public(&self, index: usize) -> Arc<Buffer> {
        self.public[index].clone()
    }

    fn load(&self, row: &Row) -> Result<Arc<Buffer>, Error> {
        Ok(self.transfers.upload(row)?)
    }

    fn store(&self, row: &Arc<Buffer>) -> Result<Row, Error> {
        Ok(self.transfers.download(row)?)
    }

    fn gate(&self, left: Option<&Arc<Buffer>>, sums: &[Sum<Arc<Buffer>>]) -> Result<Vec<Arc<Buffer>>, Error> {
        let factors: Vec<&Buffer> = sums.iter().filter_map(|sum| Some(&*sum.product.as_ref()?.1)).collect();
        let products = left.map(|left| self.products(left, &factors)).transpose()?;
        let finish = |(index, sum): (usize, &Sum<_>)| {
            let residues =
                products.as_ref().zip(sum.product.as_ref()).map(|((products, shares), (sign, _))| {
                    self.gather(&products.slice(index * products.len() / sums.len()..), *shares, *sign)
                });
            let size = (&self.gate_basis, self.params.spec().row_len());
            self.combine(size, residues.transpose()?.as_ref(), &sum.terms, None).map(Arc::new)
        };
        sums.iter().enumerate().map(finish).collect()
    }

    fn encrypt(&self, secret: &Element, seed: &[u8; 32], set: &[bool]) -> Result<Vec<Row>, Error> {
        let (basis, len) = (&self.full_basis, self.params.spec().row_len());
        let key: zeroize::Zeroizing<[u32; 8]> = bytemuck::pod_read_unaligned::<[u32; 8]>(seed).into();
        let (secret, key) =
            (Wiped(self.transfers.upload_secret(&secret.0)?), Wiped(self.transfers.upload_secret(&*key)?));
        let (mut values, mut errors) = (Wiped(self.buffer(basis.primes)?), Wiped(self.buffer(len)?));
        let mut residues = Wiped(self.buffer(len * basis.primes)?);
        self.transform(basis, &secret.0, 1, &mut values.0, 0)?;
        let mut rows = Vec::with_capacity(set.len());
        // Each row is fetched while the next is computed.
        let mut pending = None;
        for (index, &is_set) in set.iter().enumerate() {
            let (shape, first_stream) =
                (([len, 1, 1], self.transforming(len, basis).1), (index * len) as i64);
            launch!(self, self.kernels.draw_errors, shape, &mut errors.0, &key.0, &first_stream)?;
            self.scale(&self.public[index], &values.0, is_set, &mut residues.0)?;
            let row = self.combine((basis, len), Some(&residues.0), &[], Some(&errors.0))?;
            rows.extend(pending.replace(Arc::new(row)).map(|row| self.store(&row)).transpose()?);
        }
        rows.extend(pending.map(|row| self.store(&row)).transpose()?);
        Ok(rows)
    }

    fn multiply(&self, a: &Arc<Buffer>, b: &Arc<Buffer>, rounds: usize) -> Result<Arc<Buffer>, Error> {
        let (basis, count) = (&self.full_basis, a.len() / self.params.shape().len());
        let (mut values, mut residues) =
            (self.buffer(count * basis.primes)?, self.buffer(count * basis.primes)?);
        let mut round = || {
            self.transform(basis, b, count, &mut values, 0)?;
            self.scale(a, &values, false, &mut residues)?;
            self.combine((basis, count), Some(&residues), &[], None)
        };
        let first = round()?;
        let last = (1..rounds).try_fold(first, |_, _| round())?;
        self.stream.synchronize()?;
        Ok(Arc::new(last))
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A buffer with a secret in it.
struct Wiped(Buffer);

impl Drop for Wiped {
    fn drop(&mut self) {
        // If the card refuses, nothing else can reach its memory either.
        let _ = self.0.stream().clone().memset_zeros(&mut self.0);
    }
}

fn optional<'a>(launch: &mut LaunchArgs<'a>, buffer: Option<&'a Buffer>) {
    match buffer {
        Some(buffer) => launch.arg(buffer),
        None => launch.arg(NULL),
    };
}

/// Otherwise the driver gives freed buffers back at every synchronisation, and each walk maps them again.
fn keep_freed_memory(context: &CudaContext) -> Result<(), DriverError> {
    if !context.has_async_alloc() {
        return Ok(());
    }
    let (attribute, mut threshold) =
        (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 2u64 << 30);
    // SAFETY: the device is the context's, and this attribute's value is a 64-bit integer.
    unsafe {
        let pool = result::device::get_default_mem_pool(context.cu_device())?;
        result::mem_pool::set_attribute(pool, attribute, (&raw mut threshold).cast())
    }
}
