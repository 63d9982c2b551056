"""Growing trees and forests on the CPU: `builder` directs, `grow` has the kernels."""
