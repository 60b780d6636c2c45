/* Sorts ARGV[1] numbers with qsort and hashes them: 540,000 take 300 million instructions. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int compare(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
	size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : 1000;
	uint32_t *numbers = malloc(count * sizeof *numbers), state = 1;
	uint64_t hash = 14695981039346656037u;

	for (size_t i = 0; i < count; i++)
		numbers[i] = state = state * 1664525 + 1013904223;
	qsort(numbers, count, sizeof *numbers, compare);
	for (size_t i = 0; i < count * sizeof *numbers; i++)
		hash = (hash ^ ((unsigned char *)numbers)[i]) * 1099511628211u;
	printf("%016llx\n", (unsigned long long)hash);
	return 0;
}
