// y = a * x + y, as a whole program: nvcc saxpy.cu && ./a.out
#include <cuda_runtime.h>

#include <iostream>
#include <vector>

#ifndef ITEMS
#define ITEMS 1
#endif

__global__ void saxpy(int n, float a, const float* x, float* y) {
  for (int item = 0; item < ITEMS; ++item) {
    const int i = (blockIdx.x * ITEMS + item) * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
  }
}

int main() {
  const int n = 1000, per_block = 256 * ITEMS;
  std::vector<float> host(2 * n, 1);
  float* device;
  cudaMalloc(&device, 2 * n * sizeof(float));
  cudaMemcpy(device, host.data(), 2 * n * sizeof(float), cudaMemcpyHostToDevice);
  saxpy<<<(n + per_block - 1) / per_block, 256>>>(n, 3, device, device + n);
  cudaMemcpy(host.data(), device + n, n * sizeof(float), cudaMemcpyDeviceToHost);
  std::cout << host[0] << ": " << cudaGetErrorString(cudaGetLastError()) << "\n";
}
