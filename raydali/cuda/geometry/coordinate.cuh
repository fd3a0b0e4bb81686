// What the affine warps share: `cpu.geometry.warp.split`.
#pragma once

// A coordinate's pixel and fraction. Far outside the image it is drawn in, to fit an integer.
struct Coordinate {
  int pixel;
  float fraction;

  __device__ Coordinate(float coordinate, int size) {
    const float near = coordinate > -2.f ? fminf(coordinate, size + 1) : -2.f;
    pixel = floorf(near);
    fraction = near - pixel;
  }
};
