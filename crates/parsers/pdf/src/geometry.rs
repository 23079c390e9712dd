//! Points and affine transforms.

#[derive(Clone, Copy, Default)]
pub struct Point {
    pub x: f32,
    pub y: f32,
}

impl Point {
    pub fn length(self) -> f32 {
        self.along(self).sqrt()
    }

    pub fn unit(self) -> Self {
        let length = self.length();
        Self {
            x: self.x / length,
            y: self.y / length,
        }
    }

    /// How far this point lies in the given direction.
    pub fn along(self, direction: Self) -> f32 {
        self.x * direction.x + self.y * direction.y
    }

    /// How far this point lies above a line that runs in the given direction.
    pub fn above(self, direction: Self) -> f32 {
        self.y * direction.x - self.x * direction.y
    }
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: Point,
    pub high: Point,
}

impl Bounds {
    pub fn new([x0, y0, x1, y1]: [f32; 4]) -> Self {
        Self {
            low: Point {
                x: x0.min(x1),
                y: y0.min(y1),
            },
            high: Point {
                x: x0.max(x1),
                y: y0.max(y1),
            },
        }
    }

    pub fn contains(&self, point: Point, margin: f32) -> bool {
        (self.low.x - margin..=self.high.x + margin).contains(&point.x)
            && (self.low.y - margin..=self.high.y + margin).contains(&point.y)
    }

    /// `by` must keep its sides level or upright.
    pub fn shares_area_with(self, other: Self) -> bool {
        self.low.x.max(other.low.x) < self.high.x.min(other.high.x)
            && self.low.y.max(other.low.y) < self.high.y.min(other.high.y)
    }

    pub fn moved(self, by: Matrix) -> Self {
        let (a, b) = (
            by.point(self.low.x, self.low.y),
            by.point(self.high.x, self.high.y),
        );
        Self::new([a.x, a.y, b.x, b.y])
    }

    pub fn around(self, other: Self) -> Self {
        let (low, high) = (
            (self.low.x.min(other.low.x), self.low.y.min(other.low.y)),
            (self.high.x.max(other.high.x), self.high.y.max(other.high.y)),
        );
        Self::new([low.0, low.1, high.0, high.1])
    }
}

/// The six numbers in the order that PDF writes them.
#[derive(Clone, Copy)]
pub struct Matrix(pub [f32; 6]);

impl Default for Matrix {
    fn default() -> Self {
        Self::translation(0.0, 0.0)
    }
}

impl Matrix {
    pub fn translation(x: f32, y: f32) -> Self {
        Self([1.0, 0.0, 0.0, 1.0, x, y])
    }

    /// This transform, followed by `next`.
    pub fn then(self, next: Self) -> Self {
        let [a, b, c, d, e, f] = self.0;
        let (x, y, origin) = (next.vector(a, b), next.vector(c, d), next.point(e, f));
        Self([x.x, x.y, y.x, y.y, origin.x, origin.y])
    }

    pub fn vector(self, x: f32, y: f32) -> Point {
        let [a, b, c, d, ..] = self.0;
        Point {
            x: a * x + c * y,
            y: b * x + d * y,
        }
    }

    pub fn point(self, x: f32, y: f32) -> Point {
        let moved = self.vector(x, y);
        Point {
            x: moved.x + self.0[4],
            y: moved.y + self.0[5],
        }
    }
}
