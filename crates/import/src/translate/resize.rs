//! `Resize`, one axis at a time: each output is a weighted sum of a few inputs.

use anyhow::{Context, Result, bail, ensure};

use super::call::{Call, places, sizes};
use crate::array::checked_count;
use crate::ir::{Id, Net, Pair};

/// More come only from shrinking with antialiasing, and each is a move.
const MAX_TAPS: usize = 256;

/// An axis of `from` that becomes `to`. The scale is `ratio[0] / ratio[1]`, kept apart so that whole results are exact.
#[derive(Clone, Copy)]
struct Stretch {
    from: usize,
    to: usize,
    ratio: [f64; 2],
}

impl Stretch {
    fn scale(self) -> f64 {
        self.ratio[0] / self.ratio[1]
    }

    /// Where each output lies among the inputs.
    fn positions(self, call: &Call) -> Result<Vec<f64>> {
        let (from, to) = (self.from as f64, self.to as f64);
        let unscaled = |at: f64| at * self.ratio[1] / self.ratio[0];
        let unrounded = from * self.ratio[0] / self.ratio[1];
        let position = |at: f64| {
            Ok(
                match call.text("coordinate_transformation_mode", "half_pixel") {
                    "pytorch_half_pixel" | "align_corners" if self.to == 1 => 0.0,
                    "half_pixel" | "pytorch_half_pixel" => unscaled(at + 0.5) - 0.5,
                    "half_pixel_symmetric" => {
                        from / 2.0 * (1.0 - to / unrounded) + unscaled(at + 0.5) - 0.5
                    }
                    "asymmetric" => unscaled(at),
                    "align_corners" if (unrounded - to).abs() < 1e-3 => {
                        at * (from - 1.0) / (to - 1.0)
                    }
                    "align_corners" => {
                        bail!(
                            "PyTorch and ONNX disagree on aligned corners where a scale gives no whole size; give the size"
                        )
                    }
                    other => bail!("the coordinates {other:?} are not supported"),
                },
            )
        };
        (0..self.to).map(|at| position(at as f64)).collect()
    }

    fn inside(self, place: f64) -> i64 {
        (place as i64).clamp(0, self.from as i64 - 1)
    }
}

pub fn resize(net: &mut Net, call: &Call) -> Result<Id> {
    let mut x = call.input(0)?;
    net.require_elements(x)?;
    // The last axes first: a device moves runs of whole lines more quickly than single pixels.
    for (axis, stretch) in stretches(net, call)?.into_iter().rev() {
        checked_count(&[stretch.to])?;
        let positions = stretch.positions(call)?;
        x = match call.text("mode", "nearest") {
            "nearest" => nearest(net, call, x, axis, stretch, &positions)?,
            _ => {
                let taps = positions
                    .iter()
                    .map(|&position| taps(call, stretch, position));
                blend(net, x, axis, &taps.collect::<Result<Vec<_>>>()?)?
            }
        };
    }
    Ok(x)
}

fn stretches(net: &Net, call: &Call) -> Result<Vec<(usize, Stretch)>> {
    let dims = net.dims(call.input(0)?);
    let axes = call
        .ints("axes")
        .map_or(Ok((0..dims.len()).collect()), |axes| {
            places(&axes, dims.len())
        })?;
    let from = axes.iter().map(|&axis| dims[axis]);
    let scales = call
        .fixed(net, 2, "scales")?
        .filter(|scales| scales.view.count() > 0);
    let stretches: Vec<Stretch> = if let Some(scales) = scales {
        let stretch = |(from, scale): (usize, f32)| Stretch {
            from,
            to: (from as f32 * scale) as usize,
            ratio: [scale.into(), 1.0],
        };
        from.zip(scales.to_floats()).map(stretch).collect()
    } else {
        let policy = call.text("keep_aspect_ratio_policy", "stretch");
        ensure!(
            policy == "stretch",
            "the policy {policy:?} is not supported"
        );
        let stretch = |(from, to)| Stretch {
            from,
            to,
            ratio: [to as f64, from as f64],
        };
        from.zip(sizes(&call.required(net, 3, "sizes")?.to_ints())?)
            .map(stretch)
            .collect()
    };
    ensure!(
        stretches.len() == axes.len(),
        "its scales or sizes do not fit its axes"
    );
    ensure!(
        stretches.iter().all(|stretch| stretch.to > 0),
        "its result is empty"
    );
    Ok(axes.into_iter().zip(stretches).collect())
}

fn nearest(
    net: &mut Net,
    call: &Call,
    x: Id,
    axis: usize,
    stretch: Stretch,
    positions: &[f64],
) -> Result<Id> {
    let round: fn(f64) -> f64 = match call.text("nearest_mode", "round_prefer_floor") {
        "round_prefer_floor" => |at| (at - 0.5).ceil(),
        "round_prefer_ceil" => |at| (at + 0.5).floor(),
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        other => bail!("the rounding {other:?} is unknown"),
    };
    net.take(
        x,
        axis,
        positions
            .iter()
            .map(|&at| stretch.inside(round(at)))
            .collect(),
    )
}

/// The inputs that the output at `position` reads, in order, each with its weight. There is at least one.
fn taps(call: &Call, stretch: Stretch, position: f64) -> Result<Vec<(i64, f64)>> {
    let a = f64::from(call.float("cubic_coeff_a", -0.75));
    let radius = match call.text("mode", "") {
        "linear" => 1.0,
        "cubic" => 2.0,
        other => bail!("the mode {other:?} is unknown"),
    };
    let filter = |d: f64| match d {
        _ if radius == 1.0 => 1.0 - d,
        ..1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        _ => a * (((d - 5.0) * d + 8.0) * d - 4.0),
    };
    let squeeze = if call.flag("antialias") {
        stretch.scale().min(1.0)
    } else {
        1.0
    };
    let reach = radius / squeeze;
    ensure!(
        2.0 * reach <= MAX_TAPS as f64,
        "it shrinks too much for antialiasing"
    );
    let mut taps: Vec<(i64, f64)> = Vec::new();
    for place in (position - reach).ceil() as i64..=(position + reach).floor() as i64 {
        let weight = filter((place as f64 - position).abs() * squeeze);
        let inside = stretch.inside(place as f64);
        match taps.last_mut() {
            _ if weight == 0.0 || inside != place && call.flag("exclude_outside") => {}
            Some((last, total)) if *last == inside => *total += weight,
            _ => taps.push((inside, weight)),
        }
    }
    taps.first().context("an output lies outside its operand")?;
    let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
    Ok(taps
        .into_iter()
        .map(|(place, weight)| (place, weight / total))
        .collect())
}

/// The first tap, plus a share of each other's difference from it, so that rounded weights still add up to one.
fn blend(net: &mut Net, x: Id, axis: usize, taps: &[Vec<(i64, f64)>]) -> Result<Id> {
    let nth = |n: usize| {
        let tap = |taps: &Vec<(i64, f64)>| {
            taps.get(n)
                .map_or((taps[0].0, 0.0), |&(place, weight)| (place, weight as f32))
        };
        taps.iter().map(tap).unzip::<_, _, Vec<i64>, Vec<f32>>()
    };
    let first = net.take(x, axis, nth(0).0)?;
    let mut total = first;
    for n in 1..taps.iter().map(Vec::len).max().unwrap_or(0) {
        let (places, weights) = nth(n);
        let other = net.take(x, axis, places)?;
        let difference = net.pair(Pair::Sub, other, first)?;
        let weights = net.along_axis(weights, axis, net.rank(x));
        let step = net.pair(Pair::Mul, difference, weights)?;
        total = net.pair(Pair::Add, step, total)?;
    }
    Ok(total)
}
