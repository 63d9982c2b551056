"""Growing trees and forests."""
